"""TensorBoard's event files, written in the caller's thread: `SummaryWriter`'s own would die on a full disk."""

import time
from collections.abc import Mapping

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from tfm.runtime.paths import Path


class Events:
    def __init__(self, folder: Path, step: int) -> None:
        """Tells TensorBoard to forget what earlier files hold after `step`."""
        folder.mkdir(parents=True, exist_ok=True)
        self._writer = EventsWriter(str(folder / "events"), f".{step}")
        self._writer.write_event(Event(step=step + 1, session_log=SessionLog(status=SessionLog.START)))

    def add(self, record: Mapping[str, float]) -> None:
        for name, value in record.items():
            if name != "step":
                self._writer.write_event(
                    Event(wall_time=time.time(), step=int(record["step"]), summary=scalar(name, value))
                )
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
