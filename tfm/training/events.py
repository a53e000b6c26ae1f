"""TensorBoard's event files: protocol buffers in checksummed records.

The libraries that write them import PyTorch or TensorFlow wherever those are installed, and scalars need few fields.
"""

import socket
import struct
import time
from collections.abc import Mapping

import numpy as np

from tfm.runtime.paths import Path

# The numbers of the fields: of an Event, of its SessionLog, of its Summary, and of that one's Value.
WALL_TIME, STEP, FILE_VERSION, SUMMARY, SESSION_LOG = 1, 2, 3, 5, 7
STATUS, START = 1, 1
VALUE = 1
TAG, SIMPLE_VALUE = 1, 2


class Events:
    def __init__(self, folder: Path, step: int) -> None:
        """Tells TensorBoard to forget what earlier files hold after `step`."""
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{step}"
        self._write(0, _field(FILE_VERSION, b"brain.Event:2"))
        self._write(step + 1, _field(SESSION_LOG, _field(STATUS, START)))

    def add(self, record: Mapping[str, float]) -> None:
        scalars = {name: np.float32(value) for name, value in record.items() if name != "step"}
        values = [_field(TAG, name.encode()) + _field(SIMPLE_VALUE, value) for name, value in scalars.items()]
        self._write(int(record["step"]), _field(SUMMARY, b"".join(_field(VALUE, value) for value in values)))

    def _write(self, step: int, content: bytes) -> None:
        event = _field(WALL_TIME, time.time()) + _field(STEP, step) + content
        length = struct.pack("<Q", len(event))
        with self._path.open("ab") as file:
            file.write(length + _masked_crc(length) + event + _masked_crc(event))


def _field(number: int, value: int | float | np.float32 | bytes) -> bytes:
    """In the wire format, whose key holds the field's number and how its value is written."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 1) + struct.pack("<d", value)
    if isinstance(value, bytes):
        return _varint(number << 3 | 2) + _varint(len(value)) + value
    return _varint(number << 3 | 5) + struct.pack("<f", value)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _masked_crc(data: bytes) -> bytes:
    """CRC-32C, which zlib lacks, with the rotation and the offset of TFRecord."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
