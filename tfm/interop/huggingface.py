"""Hugging Face's layout of a model, whatever its kind: read and written with no PyTorch."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from tfm.config import Config
from tfm.data.readers.text import read_json
from tfm.data.tokenizers import byte_pairs, wordpiece
from tfm.errors import UserError, first_line
from tfm.runtime.paths import Path, PathLike, as_path, new_folder

WEIGHTS = "model.safetensors"
FILES = ("config.json", WEIGHTS, *wordpiece.FILES, *byte_pairs.FILES[1:])
AnyConfig = TypeVar("AnyConfig", bound=Config)


def find(model: PathLike, revision: str | None = None) -> Path:
    """The folder itself, or a download of the Hub's model of that name."""
    if as_path(model).is_dir():
        if (as_path(model) / "shared_vocabulary.json").exists():
            raise UserError(f"{model} is an export that only CTranslate2 runs; give the run folder that it came from")
        return as_path(model)
    name, missing = str(model), f"there is no folder {model}"
    if (
        not isinstance(model, str)
        or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name)
        or Path(name.split("/")[0]).exists()
    ):
        raise UserError(missing)
    import huggingface_hub  # slow to import, and most models are folders

    try:
        return Path(huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=list(FILES)))
    except Exception as error:  # the Hub's own errors, and those of whichever HTTP library it uses
        raise UserError(_hub_fault(name, error) + (f" (revision {revision})" if revision else "")) from None


def _hub_fault(name: str, error: Exception) -> str:
    from huggingface_hub import constants, errors

    if isinstance(error, errors.GatedRepoError):
        return f"{name} is gated on the Hub; accept its terms on its page there, and then run: hf auth login"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{name} has no such revision on the Hub; give a branch, a tag or a commit that it has"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return f"there is no folder {name}, and it was not found on the Hub; if it is private, run: hf auth login"
    if constants.HF_HUB_OFFLINE:
        return f"there is no folder {name} and no download of it, and HF_HUB_OFFLINE keeps the Hub offline; unset it"
    cause = error.__cause__ or error
    if isinstance(cause, errors.HfHubHTTPError):
        return f"there is no folder {name}, and the Hub answered with the error {cause.response.status_code}; try later"
    if isinstance(error, errors.LocalEntryNotFoundError):
        return (
            f"there is no folder {name}, and the Hub cannot be reached, as when this machine is offline; "
            "check the network, set HF_ENDPOINT to a mirror, or give a folder"
        )
    return f"there is no folder {name}, and its download from the Hub failed: {first_line(error)}"


def read_config(
    path: Path,
    saved: Mapping[str, Any],
    fixed: AnyConfig,
    names: Mapping[str, str],
    defaults: Mapping[str, Any],
    plain: Mapping[str, Any],
) -> AnyConfig:
    """`names` gives their name for each of our fields, and `plain` their fields of which we compute one value only."""
    for name, value in plain.items():
        if saved.get(name) not in (None, value):
            raise UserError(f"{path} has {name} = {saved[name]}, which tfm does not support")
    for ours, theirs in names.items():
        if theirs not in saved and ours not in defaults:
            raise UserError(f"{path} has no {theirs}, so it is not the config of a run or of a model that tfm reads")
    try:
        return fixed.updated({**defaults, **{ours: saved[theirs] for ours, theirs in names.items() if theirs in saved}})
    except UserError as error:
        raise UserError(f"{path} cannot be used: {error}") from None


def read_length(folder: Path, positions: int) -> int:
    """The most tokens that a model takes. One that was trained on fewer than its `positions` says so."""
    file = folder / "tokenizer_config.json"
    length = read_json(file).get("model_max_length") if file.exists() else None
    return length if isinstance(length, int) and 4 <= length < positions else positions


def take(folder: Path, tensors: Mapping[str, np.ndarray], name: str, shape: tuple[int, ...]) -> np.ndarray:
    if name not in tensors:
        raise UserError(f"{folder / WEIGHTS} lacks the tensor {name}")
    if tensors[name].shape != shape:
        raise UserError(f"the tensor {name} in {folder} has the shape {tensors[name].shape}, against its config.json")
    return tensors[name].astype(np.float32, copy=False)


def refuse_more_layers(folder: Path, names: Iterable[str], next_layer: str, layers: int) -> None:
    if any(next_layer in name for name in names):
        raise UserError(f"{folder / WEIGHTS} has more layers than the {layers} in its config.json")


def write(
    out: Path, fields: Mapping[str, Any], tensors: dict[str, np.ndarray], save_tokenizer: Callable[[Path], None]
) -> None:
    with new_folder(out, last=FILES[0]) as folder:
        (folder / FILES[0]).write_text(json.dumps(fields, indent=2) + "\n")
        (folder / WEIGHTS).write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))
        save_tokenizer(folder)


def read_tensors(folder: Path) -> dict[str, np.ndarray]:
    if not (folder / WEIGHTS).exists():
        raise UserError(
            f"{folder} has no {WEIGHTS}, and tfm never opens a pickle such as pytorch_model.bin; "
            "load it in transformers and call save_pretrained, which writes safetensors"
        )
    try:
        return safetensors.numpy.load_file(folder / WEIGHTS)
    except safetensors.SafetensorError as error:
        raise UserError(f"{folder / WEIGHTS} is damaged: {error}") from None
