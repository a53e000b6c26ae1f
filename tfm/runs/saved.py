"""The folder of a saved model: a run's config.json and tokenizer, with one file of weights in place of checkpoints."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from tfm.runs import checksums
from tfm.runs.folder import Run
from tfm.runs.spec import History, ModelSpec
from tfm.runtime.devices import Params
from tfm.runtime.paths import Path, new_folder

FOLDER, FILE = "weights", "params.safetensors"


def write_saved(out: Path, spec: ModelSpec, params: Params, files: Iterable[Any]) -> None:
    """Each of the `files`, such as the tokenizer, can `save` itself in a folder."""
    tensors = {path: np.array(x, order="C") for path, x in flatten_dict(params, sep="/").items()}
    with new_folder(out, last="config.json") as folder:
        (folder / FOLDER).mkdir()
        (folder / FOLDER / FILE).write_bytes(safetensors.numpy.save(tensors))
        checksums.write_manifest(folder / FOLDER)
        for part in files:
            part.save(folder)
        Run(folder).write(spec, History())


def read_saved(run: Run) -> Params:
    folder = run.folder / FOLDER
    if not checksums.verify(folder):
        raise checksums.Damaged(folder / checksums.MANIFEST, "it is missing")
    return unflatten_dict(safetensors.numpy.load((folder / FILE).read_bytes()), sep="/")
