"""What the jobs against engines share: the exports, and an engine by itself at its best settings."""

import itertools
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import tokenizers

from benchmarks.sides import CORES, fastest


def require_exports(data: Path, scratch: Path) -> None:
    """Trains the teacher and the student of the job's name, unless they were kept."""
    if not (scratch / "int8").exists():
        command = ["-m", "benchmarks.quality.students", scratch.name, "--data", data, "--folder", scratch.parent]
        subprocess.run([sys.executable, *command], check=True, stdout=sys.stderr)


def tokenizer_of(folder: Path) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    return tokenizer


def in_sorted_batches(
    model: Callable, tokenizer: tokenizers.Tokenizer, lines: list[str], workers: int, batch_size: int
) -> np.ndarray:
    """What `model(ids)` gives for each line. The ids are padded with zeros."""
    encoded = [encoding.ids for encoding in tokenizer.encode_batch_fast(lines)]
    order = np.argsort([len(ids) for ids in encoded])

    def of_batch(members: np.ndarray) -> np.ndarray:
        ids = np.zeros((len(members), len(encoded[members[-1]])), np.int64)
        for row, member in zip(ids, members, strict=True):
            row[: len(encoded[member])] = encoded[member]
        return model(ids)

    with ThreadPoolExecutor(workers) as pool:
        found = list(pool.map(of_batch, np.split(order, range(batch_size, len(order), batch_size))))
    return np.concatenate(found)[np.argsort(order)]


def at_its_best(running: Callable, lines: list[str], batch_sizes: tuple[int, ...]) -> tuple[Callable, dict]:
    """`running(lines, workers, batch_size)` at the settings that are fastest on a sample, and those settings."""
    grid = itertools.product({1, CORES}, batch_sizes)
    settings = [{"workers": workers, "batch_size": size} for workers, size in grid]
    sample = sorted(lines, key=len)[len(lines) // 2 - 128 :][:256]  # as even in length as batches of the whole are
    best = fastest(settings, lambda **setting: running(sample, **setting))
    return running(lines, **best), {"settings": best}


def bare_onnx(folder: Path, lines: list[str]) -> tuple[Callable[[], np.ndarray], dict]:
    """Gives the first output for each line. Its batches are sorted by length."""
    import onnxruntime

    tokenizer = tokenizer_of(folder)

    def running(lines: list[str], workers: int, batch_size: int):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = CORES // workers
        session = onnxruntime.InferenceSession(folder / "model.onnx", options)
        first = [session.get_outputs()[0].name]

        def first_output(ids: np.ndarray) -> np.ndarray:
            inputs = {"input_ids": ids, "attention_mask": np.int64(ids > 0), "token_type_ids": 0 * ids}
            return session.run(first, inputs)[0]

        return partial(in_sorted_batches, first_output, tokenizer, lines, workers, batch_size)

    return at_its_best(running, lines, (8, 16, 32, 64))
