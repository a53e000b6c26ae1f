"""Flags and input that the subcommands share."""

import argparse
import dataclasses
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NoReturn

from tfm.config import Config, flag, without_none
from tfm.data.readers.files import Format
from tfm.errors import UserError
from tfm.runtime.allocator import keep_freed_memory
from tfm.runtime.console import warn

METAVARS = {"prefix": "TEXT", "label_separator": "TEXT", "prompt": "TEXT", "trainable": "REGEX", "host": "ADDRESS"}
NEEDS = {
    "translate": "a translator",
    "generate": "a GPT",
    "fill_mask": "a BERT",
    "score": "a BERT, a GPT or a translator",
    "nearest": "word vectors",
    "predict": "a head for labels or a number, as tfm finetune trains",
}


class _Store(argparse.Action):
    """Of a flag that is given twice, the last value stands, so that a script can override its own defaults."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        seen = vars(namespace).setdefault("flags_given", {})
        if self.dest in seen and seen[self.dest] != values:
            old, new = (" ".join(map(str, x)) if isinstance(x, list) else x for x in (seen[self.dest], values))
            warn(f"{option_string} is given twice, so {new} is used and {old} is not")
        seen[self.dest] = values
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    def __init__(self, example: str = "", **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its start.
        super().__init__(allow_abbrev=False, **options)
        self.register("action", None, _Store)
        self.example = example

    def format_help(self) -> str:
        """With an example first, and with no flags in the line of usage, since the lists below have them all."""
        positional = [
            str(action.metavar or action.dest.upper()) for action in self._actions if not action.option_strings
        ]
        self.usage = " ".join([self.prog, *positional, "[flags]"])
        return f"example:\n  {self.example}\n\n{super().format_help()}"

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see {self.prog} --help")


def add_config(
    parser: argparse.ArgumentParser, title: str, defaults: Config, skip: tuple[str, ...] = (), shown: bool = True
) -> None:
    """A flag for each field. Only the flags that the user gives are parsed, so that presets can fill in the rest."""
    group = parser.add_argument_group(title)
    hints = typing.get_type_hints(type(defaults))
    for field in dataclasses.fields(defaults):
        if field.name not in skip and "help" in field.metadata:
            hint, default = without_none(hints[field.name]), getattr(defaults, field.name)
            kind: dict[str, Any] = {
                "type": hint,
                "metavar": {int: "N", float: "X"}.get(hint, METAVARS.get(field.name, "NAME")),
            }
            if typing.get_origin(hint) is Literal:
                kind = {"choices": typing.get_args(hint)}
            elif hint is bool:
                kind = {"action": argparse.BooleanOptionalAction}
            elif hint == tuple[int, ...]:
                kind = {"type": int, "nargs": "+", "metavar": "N"}
            text = field.metadata["help"] + ("" if default in (None, ()) or not shown else f" [{default}]")
            group.add_argument(flag(field.name), default=argparse.SUPPRESS, help=text.replace("%", "%%"), **kind)


def given(arguments: argparse.Namespace, *configs: type[Config]) -> dict[str, Any]:
    return {name: getattr(arguments, name) for config in configs for name in config.names() if name in arguments}


def add_model(parser: argparse.ArgumentParser, runs_it: bool = True) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="A run folder, an export, a Hugging Face folder, a Hub name, or word vectors."
    )
    parser.add_argument("--checkpoint", default="best", metavar="STEP", help="Of a run: best, latest or a step. [best]")
    parser.set_defaults(dtype=None)
    if runs_it:
        parser.add_argument("--dtype", choices=("float32", "bfloat16"), help="Of matrix products. [float32]")


def load_model(arguments: argparse.Namespace, method: str) -> Any:
    from tfm.inference.exports import is_export  # these are slow to import, and --help does without them
    from tfm.loading import load

    if not is_export(arguments.model):
        _set_up_jax(arguments, method)
    model = load(arguments.model, checkpoint=arguments.checkpoint, dtype=arguments.dtype)
    if not hasattr(model, method):
        kind = f"{model.noun} with a fine-tuned head" if hasattr(model, "predict") else model.noun
        remedy = f"; it needs {NEEDS[method]}" if method in NEEDS else ""
        raise UserError(f"tfm {arguments.command} does not work on {arguments.model}, which holds {kind}{remedy}")
    if any(languages := [getattr(arguments, name, None) for name in ("source_language", "target_language")]):
        if not hasattr(model, "speaking"):
            raise UserError(f"--source-language and --target-language do not apply to the model in {arguments.model}")
        return model.speaking(*languages)
    return model


def _set_up_jax(arguments: argparse.Namespace, method: str) -> None:
    from tfm.runtime.process import keep_compiled_programs, use_each_core
    from tfm.runtime.traces import keep_traces

    keep_freed_memory()  # which would make an engine's threads wait for each other
    keep_compiled_programs()
    if arguments.is_whole_process:
        keep_traces()
    if method in ("translate", "embed", "evaluate", "predict", "score", "steady"):
        use_each_core()


def add_batch_size(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--batch-size", type=int, default=32, metavar="N", help="Lines computed together on each device. [32]"
    )


def add_task_of_translator(parser: argparse._ActionsContainer) -> None:
    """`load_model` follows the languages."""
    help = "Words to put before each source, which tell a T5 its task; a run's own if not set."
    parser.add_argument("--prefix", metavar="TEXT", help=help)
    help = "For NLLB and M2M100: a code such as eng_Latn, or en. A run's own if not set."
    parser.add_argument("--source-language", metavar="CODE", help=help)
    parser.add_argument("--target-language", metavar="CODE", help="As --source-language.")


def add_text_options(parser: argparse._ActionsContainer, default: str = "auto") -> None:
    help = "Translate a line a sentence at a time, or whole. By default, as the model was trained. [auto]"
    parser.add_argument("--segment", choices=("auto", "sentences", "none"), default=default, help=help)
    help = "Keep tags, placeholders, addresses and code as they are; or give the model each line as it is. [auto]"
    parser.add_argument("--markup", choices=("auto", "none"), default=default, help=help)
    help = "A table of terms and their translations. With one column, terms to keep as they are."
    parser.add_argument("--glossary", metavar="FILE", help=help)


def add_documents(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--documents",
        choices=("blank", "line", "file"),
        help="What ends a document. [its markup, or else a blank line]",
    )


def add_format(parser: argparse.ArgumentParser) -> None:
    add_config(parser, "how the data is saved", Format())


def data_format(arguments: argparse.Namespace) -> Format:
    return Format(**given(arguments, Format))


def add_repeatable(
    parser: argparse._ActionsContainer, name: str, help: str, several: bool = True, **options: Any
) -> None:
    """The flag may be repeated. It takes `several` values at once unless a positional argument may follow it."""
    options |= {"nargs": "+", "action": "extend"} if several else {"action": "append"}
    options.setdefault("metavar", "FILE")
    parser.add_argument(name, help=help, **options)


def add_columns(parser: argparse._ActionsContainer) -> None:
    both: dict[str, Any] = {"nargs": 2, "metavar": ("SOURCE", "TARGET")}
    parser.add_argument("--columns", help="In a table of pairs: names, or numbers from 0. [0 1]", **both)
    parser.add_argument("--languages", help="In a table of pairs or in --tfds, such as en de.", **both)


def add_tfds(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--tfds", metavar="NAME", help="A data set of TensorFlow Datasets, in place of files.")


def add_weights(parser: argparse._ActionsContainer) -> None:
    help = "Each corpus's share of a batch, such as 3 1; by their sizes if not set."
    parser.add_argument("--weights", type=float, nargs="+", action="extend", metavar="W", help=help)


def add_labelled(
    parser: argparse.ArgumentParser,
    has_columns: bool = True,
    several: bool = True,
    required: bool = True,
    has_labels: bool = True,
    searches: bool = False,
) -> None:
    group = parser.add_argument_group("model and data")
    group.add_argument(
        "--model", "--init", required=required, help="A run folder, a Hugging Face folder, or a Hub name."
    )
    add_repeatable(
        group, "--train", "Tables of pairs." if searches else "Labelled examples.", several, required=required
    )
    if searches:
        group.add_argument("--beir", metavar="DIR", help="In place of --train: a corpus, queries and qrels/train.tsv.")
    add_repeatable(group, "--valid", "To validate on; if not given, some examples are held out.", several)
    if has_columns:
        add_label_columns(group, has_labels, searches)


def add_label_columns(parser: argparse._ActionsContainer, has_labels: bool = True, searches: bool = False) -> None:
    texts = "A text, its match and any hard negatives" if searches else "A text, a pair, or a context and its choices"
    parser.add_argument("--text-columns", nargs="+", metavar="C", help=f"{texts}: names, or numbers from 0.")
    parser.add_argument("--header", action=argparse.BooleanOptionalAction, help="Whether the first row names columns.")
    if has_labels:
        parser.add_argument("--label-column", metavar="C", help="A name, or a number from 0.")
        add_repeatable(parser, "--ignore-label", "Skip the rows that have this label, such as -1.", metavar="L")


def require_plot_file(out: Path | None, inputs: Iterable[object] = ()) -> None:
    from tfm.runtime.outputs import require_output  # slow to import

    if out:
        require_output("--out", out, (".png", ".svg", ".pdf"), inputs)
