"""CRC-32s, by which a damaged file of a run is noticed and named. Runs of format 1 have none."""

import json
import re
import zlib
from typing import Any

from tfm.data.readers.text import read_json
from tfm.errors import UserError
from tfm.runtime.paths import Path, files_in, sync_files

MANIFEST = "checksums.json"
_SEAL = re.compile(rb'"checksum": "([0-9a-f]{8})-([0-9a-f]{8})"')
_BLANK = "0" * 8 + "-" + "0" * 8


class Damaged(UserError):
    def __init__(self, path: Path | str, fault: str) -> None:
        super().__init__(f"{path} is damaged ({fault}); restore it from a copy")
        self.path, self.fault = path, fault


def sealed(values: dict[str, Any]) -> str:
    """JSON that ends with its own CRC and size."""
    text = json.dumps(values | {"checksum": _BLANK}, indent=2) + "\n"
    before, _, after = text.rpartition(_BLANK)
    return f"{before}{zlib.crc32(text.encode()):08x}-{len(text):08x}{after}"


def read_sealed(path: Path) -> dict[str, Any]:
    """A file whose size has changed was edited by someone, since decay keeps the size and a cut breaks the JSON."""
    data = path.read_bytes()
    seal = _SEAL.search(data)
    if seal and int(seal[2], 16) == len(data):
        blanked = data[: seal.start(1)] + _BLANK.encode() + data[seal.end(2) :]
        if zlib.crc32(blanked) != int(seal[1], 16):
            raise Damaged(path, "it fails its checksum, which you may remove if you have edited it")
    return {name: value for name, value in read_json(path).items() if name != "checksum"}


def write_manifest(folder: Path) -> None:
    (folder / MANIFEST).write_text(sealed({"files": {name: crc_of(folder / name) for name in files_in(folder)}}))
    sync_files(folder)  # after a power cut, a whole checkpoint must not look damaged


def verify(folder: Path, only: str | None = None) -> bool:
    """Checks the files that the folder's manifest lists, or `only` one of them. False if it has no manifest."""
    if not (folder / MANIFEST).exists():
        return False
    listed = read_sealed(folder / MANIFEST).get("files")
    if not isinstance(listed, dict):
        raise Damaged(folder / MANIFEST, "it lists no files")
    for name, crc in listed.items():
        if only in (None, name):
            if not (folder / name).exists():
                raise Damaged(folder / name, "it is missing")
            if crc_of(folder / name) != crc:
                raise Damaged(folder / name, "it fails its checksum")
    return True


def crc_of(path: Path) -> str:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            crc = zlib.crc32(block, crc)
    return f"{crc:08x}"
