"""Finds a published model's folder, and downloads it if it is on Hugging Face's Hub."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Collection
from typing import Any

from tfm.data.readers.text import read_json
from tfm.data.tokenizers import from_sentence_piece, kinds, pipeline
from tfm.errors import UserError, first_line
from tfm.interop.huggingface import weights
from tfm.interop.huggingface.layout import CONFIG, GENERATION_CONFIG
from tfm.interop.huggingface.sentence_transformers import MODULES, is_read, may_have_modules
from tfm.runtime.console import say
from tfm.runtime.paths import Path, PathLike, as_path

# Seconds: to wait for a model's list of files, with and without an earlier download to use in its place.
SHORT_TIMEOUT, TIMEOUT = 3, 10
# Seconds before each further try, unless the Hub asks for longer.
PAUSES, LONGEST_PAUSE = (0.5, 2), 60
CARD = "README.md"
Check = Callable[[Path], object]


def find(model: PathLike, revision: str | None = None, check: Check = lambda _: None) -> Path:
    """The folder itself, or a download of the Hub's model of that name.

    `check` may refuse a download when its folder has only the config.
    """
    if as_path(model).is_dir():
        _refuse_older_export(as_path(model))
        return as_path(model)
    name = str(model)
    is_hub_name = isinstance(model, str) and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name)
    if not is_hub_name or Path(name.split("/")[0]).exists():
        raise UserError(f"there is no folder {model}")
    try:
        return _from_hub(name, revision, check)
    except UserError:
        raise
    except Exception as error:  # the Hub's own errors, and those of whichever HTTP library it uses
        raise UserError(_hub_fault(name, revision, error) + (f" (revision {revision})" if revision else "")) from None


def card_of(name: str, revision: str | None) -> Path | None:
    """The card of a model on the Hub, if that is in the cache or can be had soon."""
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(name, CARD, revision=revision, etag_timeout=SHORT_TIMEOUT))
    except Exception:  # as in `find`
        return None


def _refuse_older_export(folder: Path) -> None:
    is_onnx = (folder / "model.onnx").exists() and not weights.chosen([path.name for path in folder.iterdir()])
    if is_onnx or (folder / "shared_vocabulary.json").exists():
        raise UserError(
            f"{folder} holds a model for {'ONNX Runtime' if is_onnx else 'CTranslate2'}, without the tfm.json that "
            "tfm export now writes; export it again from the model that it came from"
        )


def needed(files: Collection[str]) -> list[str]:
    """Those of a model's files that are read. It may have its weights in several formats, and one is enough."""
    small = {CONFIG, GENERATION_CONFIG, *kinds.FILES}
    if pipeline.FILE in files and "vocab.json" not in files:  # with that, M2M100 needs its SentencePiece file
        small -= set(from_sentence_piece.FILES)
    found = [name for name in files if name in small or is_read(name)]
    for folder in dict.fromkeys(["", *(name.removesuffix(CONFIG) for name in found if "/" in name)]):
        inside = [name.removeprefix(folder) for name in files if name.startswith(folder)]
        found += [folder + name for name in weights.chosen(inside)]
    return found


def _from_hub(name: str, revision: str | None, check: Check) -> Path:
    """The newest download if the Hub answers, and otherwise an earlier one that is whole."""
    earlier = _cached(name, revision)
    if earlier and _is_whole(earlier):
        try:
            return _download(name, revision, check, SHORT_TIMEOUT)
        except Exception:
            return earlier
    for pause in PAUSES:
        try:
            return _download(name, revision, check, TIMEOUT)
        except Exception as error:
            if not _may_pass(error):
                raise
            pause = max(pause, _asked_pause(error))
            say(f"the Hub did not give {name}; trying again in {pause:g} s")
            time.sleep(pause)
    return _download(name, revision, check, TIMEOUT)


def _download(name: str, revision: str | None, check: Check, timeout: float) -> Path:
    import huggingface_hub  # slow to import, and most models are folders

    info = huggingface_hub.HfApi().model_info(name, revision=revision, timeout=timeout)
    files = [file.rfilename for file in info.siblings or ()]
    if CONFIG not in files:
        raise UserError(f"{name} on the Hub has no {CONFIG}, so it is not a model that tfm reads")
    # By the commit, so that all files are of one, and those in the cache need no request.
    folder = Path(huggingface_hub.hf_hub_download(name, CONFIG, revision=info.sha or revision)).parent
    check(folder)
    for file in sorted(needed(files), key=lambda file: file == MODULES):  # the last marks the download as whole
        huggingface_hub.hf_hub_download(name, file, revision=folder.name)
    if MODULES not in files:
        with contextlib.suppress(OSError):  # the cache may be read-only
            _mark_of_no_modules(folder).parent.mkdir(parents=True, exist_ok=True)
            _mark_of_no_modules(folder).touch()
    if _cached(name, revision) != folder:  # only now may the cache's branch move to this commit
        huggingface_hub.hf_hub_download(name, CONFIG, revision=revision)
    return folder


def _cached(name: str, revision: str | None) -> Path | None:
    import huggingface_hub

    config = huggingface_hub.try_to_load_from_cache(name, CONFIG, revision=revision)
    return Path(config).parent if isinstance(config, str) else None


def _is_whole(folder: Path) -> bool:
    files = os.listdir(folder)
    has_tokenizer = not set(files).isdisjoint(kinds.FILES)
    return has_tokenizer and bool(weights.chosen(files)) and not _may_lack_modules(folder)


def _may_lack_modules(folder: Path) -> bool:
    """transformers fills the same cache, and never asks for them."""
    is_known = (folder / MODULES).exists() or _mark_of_no_modules(folder).exists()
    return not is_known and may_have_modules(read_json(folder / CONFIG))


def _mark_of_no_modules(folder: Path) -> Path:
    """Where the cache notes that a commit lacks the file."""
    return folder.parent.parent / ".no_exist" / folder.name / MODULES


def _response(error: BaseException) -> Any:
    """The Hub's answer, if it gave one."""
    found = (getattr(one, "response", None) for one in (error, error.__cause__))
    return next((response for response in found if response is not None), None)


def _is_unreached(error: Exception) -> bool:
    """Versions of huggingface_hub use different HTTP libraries, and let their errors through."""
    library = type(error.__cause__ or error).__module__
    return library.startswith(("httpx", "httpcore", "requests", "urllib3")) and _response(error) is None


def _may_pass(error: Exception) -> bool:
    response = _response(error)
    return _is_unreached(error) if response is None else response.status_code in (408, 429, 500, 502, 503, 504)


def _asked_pause(error: Exception) -> float:
    asked = getattr(_response(error), "headers", {}).get("Retry-After", "")
    return min(int(asked), LONGEST_PAUSE) if asked.isdecimal() else 0


def _hub_fault(name: str, revision: str | None, error: Exception) -> str:
    from huggingface_hub import constants, errors

    if isinstance(error, errors.GatedRepoError):
        return f"{name} is gated on the Hub; accept its terms on its page there, and then run: hf auth login"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{name} has no such revision on the Hub; give a branch, a tag or a commit that it has"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return f"there is no folder {name}, and it was not found on the Hub; if it is private, run: hf auth login"
    missing = f"there is no folder {name}"
    if (earlier := _cached(name, revision)) and weights.chosen(os.listdir(earlier)) and _may_lack_modules(earlier):
        missing = f"the cache does not say if {name} has a {MODULES}, which would change its vectors"
    if constants.HF_HUB_OFFLINE:
        return f"{missing}, and HF_HUB_OFFLINE keeps the Hub offline; unset it for one download, or give a folder"
    if (response := _response(error)) is not None:
        return f"{missing}, and the Hub answered with the error {response.status_code}; try later"
    if _is_unreached(error):
        return (
            f"{missing}, and the Hub cannot be reached, as when this machine is offline; "
            "check the network, set HF_ENDPOINT to a mirror, or give a folder"
        )
    return f"{missing}, and its download from the Hub failed: {first_line(error)}"
