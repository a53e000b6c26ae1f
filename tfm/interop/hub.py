"""Finds a published model's folder, and downloads it if it is on Hugging Face's Hub."""

import os
import re
from collections.abc import Collection

from tfm.data.tokenizers import kinds
from tfm.errors import UserError, first_line
from tfm.interop import sentence_transformers, weights
from tfm.runtime.paths import Path, PathLike, as_path

CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"


def find(model: PathLike, revision: str | None = None) -> Path:
    """The folder itself, or a download of the Hub's model of that name."""
    if as_path(model).is_dir():
        if (as_path(model) / "shared_vocabulary.json").exists():
            raise UserError(f"{model} is an export that only CTranslate2 runs; give the run folder that it came from")
        if (as_path(model) / "model.onnx").exists() and not (as_path(model) / CONFIG).exists():
            raise UserError(f"{model} is an export for ONNX Runtime; give the model that it came from")
        return as_path(model)
    name, missing = str(model), f"there is no folder {model}"
    if (
        not isinstance(model, str)
        or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name)
        or Path(name.split("/")[0]).exists()
    ):
        raise UserError(missing)
    try:
        return _download(name, revision)
    except Exception as error:  # the Hub's own errors, and those of whichever HTTP library it uses
        raise UserError(_hub_fault(name, error) + (f" (revision {revision})" if revision else "")) from None


def needed(files: Collection[str]) -> list[str]:
    """Those of a model's files that are read. It may have its weights in several formats, and one is enough."""
    small = {CONFIG, GENERATION_CONFIG, *kinds.FILES}
    return [name for name in files if name in small or sentence_transformers.is_read(name)] + weights.chosen(files)


def _download(name: str, revision: str | None) -> Path:
    import huggingface_hub  # slow to import, and most models are folders

    try:
        files = [file.rfilename for file in huggingface_hub.HfApi().model_info(name, revision=revision).siblings or ()]
    except Exception as error:
        earlier = huggingface_hub.try_to_load_from_cache(name, CONFIG, revision=revision)
        if isinstance(earlier, str) and weights.chosen(os.listdir(os.path.dirname(earlier))):
            return Path(earlier).parent
        if isinstance(error, huggingface_hub.errors.HfHubHTTPError | huggingface_hub.errors.HFValidationError):
            raise
        raise huggingface_hub.errors.LocalEntryNotFoundError(name) from error
    folder = Path(huggingface_hub.hf_hub_download(name, CONFIG, revision=revision)).parent
    for file in needed(files):
        huggingface_hub.hf_hub_download(name, file, revision=folder.name)  # the commit, so that all files are of one
    return folder


def _hub_fault(name: str, error: Exception) -> str:
    from huggingface_hub import constants, errors

    if isinstance(error, errors.GatedRepoError):
        return f"{name} is gated on the Hub; accept its terms on its page there, and then run: hf auth login"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{name} has no such revision on the Hub; give a branch, a tag or a commit that it has"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return f"there is no folder {name}, and it was not found on the Hub; if it is private, run: hf auth login"
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return f"{name} on the Hub has no {CONFIG}, so it is not a model that tfm reads"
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
