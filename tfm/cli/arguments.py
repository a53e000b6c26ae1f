"""Flags and input that the subcommands share."""

import argparse
import dataclasses
import sys
import typing
from collections.abc import Iterator
from typing import Any, Literal, NoReturn

from tfm.config import Config, flag, without_none
from tfm.data.readers.examples import Columns
from tfm.data.readers.text import chunked, decode_lines, read_lines
from tfm.errors import UserError

# Lines held at once: enough to sort into even batches, and memory does not grow with the input.
CHUNK_LINES = 4096
NEEDS = {
    "translate": "a translator",
    "generate": "a GPT",
    "fill_mask": "a BERT",
    "nearest": "word vectors",
    "predict": "a head for one label or number, as tfm finetune trains",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its start.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see {self.prog} --help")


def add_config(
    parser: argparse.ArgumentParser, title: str, defaults: Config, skip: tuple[str, ...] = (), shown: bool = True
) -> None:
    """A flag for each field. Only the flags that the user gives are parsed, so that presets can fill in the rest."""
    group = parser.add_argument_group(title)
    hints = typing.get_type_hints(type(defaults))
    for field in dataclasses.fields(defaults):
        if field.name not in skip:
            hint, default = without_none(hints[field.name]), getattr(defaults, field.name)
            kind: dict[str, Any] = {"type": hint, "metavar": {int: "N", float: "X"}.get(hint, "NAME")}
            if typing.get_origin(hint) is Literal:
                kind = {"choices": typing.get_args(hint)}
            elif hint is bool:
                kind = {"action": argparse.BooleanOptionalAction}
            text = field.metadata["help"] + ("" if default is None or not shown else f" [{default}]")
            group.add_argument(flag(field.name), default=argparse.SUPPRESS, help=text.replace("%", "%%"), **kind)


def given(arguments: argparse.Namespace, *configs: type[Config]) -> dict[str, Any]:
    return {name: getattr(arguments, name) for config in configs for name in config.names() if name in arguments}


def add_model(parser: argparse.ArgumentParser, runs_it: bool = True) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="A run folder, a Hugging Face folder, a Hub name, or word vectors."
    )
    parser.add_argument("--checkpoint", choices=("best", "latest"), default="best", help="Of a run. [best]")
    parser.set_defaults(dtype=None)
    if runs_it:
        parser.add_argument("--dtype", choices=("float32", "bfloat16"), help="By the hardware if not set.")


def load_model(arguments: argparse.Namespace, method: str) -> Any:
    # These import JAX, which --help does without.
    from tfm.loading import load
    from tfm.runtime.hardware import keep_compiled_programs, keep_freed_memory, use_each_core

    keep_freed_memory()
    keep_compiled_programs()
    if method in ("translate", "embed", "evaluate", "predict"):
        use_each_core()
    model = load(arguments.model, checkpoint=arguments.checkpoint, dtype=arguments.dtype)
    if not hasattr(model, method):
        kind = f"{model._noun} with a fine-tuned head" if hasattr(model, "predict") else model._noun
        remedy = f"; it needs {NEEDS[method]}" if method in NEEDS else ""
        raise UserError(f"tfm {arguments.command} does not work on {arguments.model}, which holds {kind}{remedy}")
    return model


def add_batch_size(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--batch-size", type=int, default=32, metavar="N", help="Lines computed together on each device. [32]"
    )


def add_documents(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--documents",
        choices=("blank", "line", "file"),
        help="What ends a document. [its markup, or else a blank line]",
    )


def add_columns(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--columns", nargs=2, metavar=("SOURCE", "TARGET"), help="In a file of pairs: names, or numbers from 0. [0 1]"
    )


def add_tfds(parser: argparse._ActionsContainer, languages: bool = False) -> None:
    parser.add_argument("--tfds", metavar="NAME", help="A data set of TensorFlow Datasets, in place of files.")
    if languages:
        parser.add_argument(
            "--languages", nargs=2, metavar=("SOURCE", "TARGET"), help="In that data set, such as en de."
        )


def add_labelled(parser: argparse.ArgumentParser, has_columns: bool = True) -> None:
    group = parser.add_argument_group("model and data (UTF-8, plain or .gz)")
    group.add_argument("--model", "--init", required=True, help="A run folder, a Hugging Face folder, or a Hub name.")
    group.add_argument("--train", required=True, metavar="FILE", help="Labelled examples.")
    group.add_argument("--valid", metavar="FILE", help="To validate on; if not given, some examples are held out.")
    parser.set_defaults(text_columns=None, label_column=None, header=None)
    if has_columns:
        add_label_columns(group)


def add_label_columns(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--text-columns",
        nargs="+",
        metavar="C",
        help="A text, a pair, or a context and its choices: names, or numbers from 0.",
    )
    parser.add_argument("--label-column", metavar="C", help="A name, or a number from 0.")
    parser.add_argument("--header", action=argparse.BooleanOptionalAction, help="Whether the first row names columns.")


def columns(arguments: argparse.Namespace) -> Columns:
    return Columns(arguments.text_columns, arguments.label_column, arguments.header)


def add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--input", metavar="FILE", help="Lines to read, in place of standard input.")


def input_chunks(path: str | None) -> Iterator[list[str]]:
    """Someone who types gets an answer to each line."""
    if path is not None:
        return chunked(read_lines(path), CHUNK_LINES)
    return chunked(decode_lines(sys.stdin.buffer, "standard input"), 1 if sys.stdin.isatty() else CHUNK_LINES)
