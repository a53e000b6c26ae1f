"""What all exports share: the base of their networks, and `tfm.json`, which holds the rest of a loaded model."""

import os
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

from tfm.errors import UserError
from tfm.layers.config import TransformerConfig
from tfm.runs.checksums import Damaged, read_sealed, sealed
from tfm.runs.spec import History, ModelSpec
from tfm.runs.spec_file import Json, to_json
from tfm.runtime.paths import Path, PathLike, as_path

FILE, EXPORT_VERSION = "tfm.json", 1
Quantization = Literal["int8"]


class Manifest(NamedTuple):
    format: str
    quantize: Quantization | None
    spec: Json

    @classmethod
    def of(cls, format: str, quantize: Quantization | None, spec: ModelSpec) -> "Manifest":
        """Its model has only the sizes that all Transformers share, since a family's own config imports JAX."""
        shared = TransformerConfig.of(vars(spec.model))
        return cls(format, quantize, to_json(replace(spec, model=shared), History()))

    def write(self, folder: Path) -> None:
        (folder / FILE).write_text(sealed({"export_version": EXPORT_VERSION, **self._asdict()}))

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        written = read_sealed(folder / FILE)
        if (version := written.pop("export_version", None)) not in (None, EXPORT_VERSION):
            raise UserError(f"{folder / FILE} has the version {version}, from a newer tfm; upgrade tfm to open it")
        if set(written) != set(cls._fields):
            raise Damaged(folder / FILE, f"it should have {', '.join(cls._fields)}")
        return cls(**written)


def is_export(model: Any) -> bool:
    return isinstance(model, str | os.PathLike) and (as_path(model) / FILE).exists()


def require_quantization(format: str, quantize: Any) -> None:
    if quantize not in (None, "int8"):
        raise UserError(f"--quantize must be int8, not {quantize!r}")
    if quantize and format not in ("onnx", "ctranslate2"):
        raise UserError(f"--quantize is for --format onnx and ctranslate2, not {format}")


@dataclass(frozen=True, eq=False)
class Engine:
    """A network that another library runs."""

    library: ClassVar[str]
    folder: PathLike
    config: TransformerConfig
    limits: Any
    precision: str = field(default="float32", kw_only=True)
    # The library's own objects, each made when it is first needed. Copies for other languages share them.
    loaded: dict[Any, Any] = field(default_factory=dict, kw_only=True)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has the folder's path, and not the weights."""
        return vars(self) | {"loaded": {}}

    def in_jax(self, purpose: str) -> Any:
        raise self.refusal(purpose)

    def steady(self) -> Self:
        """It compiles nothing."""
        return self

    def refusal(self, purpose: str) -> UserError:
        export = f"{self.folder} is an export for {self.library}"
        return UserError(f"{export}, which cannot {purpose}; give the model that it came from")
