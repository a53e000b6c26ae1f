"""The functions that train. Each makes a `Command` of its arguments, runs it, and loads the result.

`running.py` has the steps in between.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import jax

from tfm.catalogue import FIT, TRANSLATOR, backbone_named, problem_named, schema_of
from tfm.config import flag
from tfm.data.readers.documents import Paths, Split, TextColumns
from tfm.data.readers.files import Quoting
from tfm.data.readers.sources import Pairs
from tfm.errors import UserError
from tfm.flags import SHELL_FLAGS, command_for, command_of, labelled_sources
from tfm.inference.model import Model
from tfm.layers.attention import Attend
from tfm.layers.block import Block
from tfm.loading import load, load_pretrained
from tfm.running import run_command
from tfm.runs.folder import as_checkpoint
from tfm.runs.spec import DISTILL
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike
from tfm.tasks.fit.prepare import OwnSources, as_arrays
from tfm.tasks.fit.presets import BATCH_SIZE
from tfm.tasks.fit.task import Loss

if TYPE_CHECKING:
    from tfm.tasks.finetune.model import Predictor
    from tfm.tasks.probe.layers import LayerScores
    from tfm.tasks.translate.model import Translator

Data = PathLike | Iterable[Any]


def train(
    source: Paths | None = None,
    target: Paths | None = None,
    *,
    pairs: Pairs | None = None,
    columns: Sequence[int | str] | None = None,
    valid_source: Paths | None = None,
    valid_target: Paths | None = None,
    valid_pairs: Pairs | None = None,
    tfds: str | None = None,
    languages: Sequence[str] | None = None,
    weights: Sequence[float] | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    quoting: Quoting | None = None,
    out: PathLike | None = None,
    preset: str | None = None,
    init: PathLike | None = None,
    tokenizer: PathLike | None = None,
    cache: PathLike | None = None,
    attend: Attend | None = None,
    block: type[Block] | None = None,
    **options: Any,
) -> "Translator":
    """Trains a translator, and returns it with its best weights. The arguments are the flags of `tfm train`.

    `pairs` may also be a table in memory, or pairs of strings. With no `out`, the run starts fresh in a new temporary
    folder. `attend` and `block` take the place of the stock attention function and block.
    """
    return _trained(TRANSLATOR.task, locals())


def pretrain(
    kind: Literal["bert", "gpt", "elmo", "word2vec", "glove"],
    text: Data | None = None,
    *,
    texts: Iterable[str] | None = None,
    valid_text: Data | None = None,
    valid_texts: Iterable[str] | None = None,
    documents: Split | None = None,
    text_columns: TextColumns | None = None,
    tfds: str | None = None,
    weights: Sequence[float] | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    quoting: Quoting | None = None,
    out: PathLike | None = None,
    preset: str | None = None,
    classic: bool | None = None,
    init: PathLike | None = None,
    tokenizer: PathLike | None = None,
    cache: PathLike | None = None,
    attend: Attend | None = None,
    block: type[Block] | None = None,
    **options: Any,
) -> Any:
    """Pretrains a model, and returns it as `tfm.load` would. The arguments are the flags of `tfm pretrain`.

    `text` is files or a table in memory, and `texts` the documents themselves. `out`, `attend` and `block` work as in
    `tfm.train`.
    """
    return _trained(backbone_named(kind).task, locals())


def finetune(
    kind: Literal["classify", "regress", "tag", "qa", "choose", "embed", "rerank"],
    model: PathLike | Model | None = None,
    train: Data | None = None,
    valid: Data | None = None,
    *,
    beir: PathLike | None = None,
    text_columns: Sequence[int | str] | None = None,
    label_column: int | str | None = None,
    header: bool | None = None,
    ignore_label: Any = None,
    encoding: str | None = None,
    separator: str | None = None,
    quoting: Quoting | None = None,
    out: PathLike | None = None,
    preset: str | None = None,
    cache: PathLike | None = None,
    attend: Attend | None = None,
    block: type[Block] | None = None,
    **options: Any,
) -> "Predictor":
    """Fine-tunes `model`, and returns it with its best weights. The arguments are the flags of `tfm finetune`.

    `train` and `valid` may also be tables in memory, or tuples: (text, label), (text, text, label), (words, tags),
    (question, context, answer), (context, choice, choice, ..., label) or (text, its match, negative, ...). `beir` is
    a folder in place of `train`. `out`, `attend` and `block` work as in `tfm.train`. `model` and the data may be left
    out only if `config` names them.
    """
    return _trained(problem_named(kind).name, locals())


def distill(
    teacher: PathLike | Model | None = None,
    text: Data | None = None,
    *,
    texts: Iterable[Any] | None = None,
    valid_text: Data | None = None,
    valid_texts: Iterable[Any] | None = None,
    student: PathLike | Model | None = None,
    text_columns: TextColumns | None = None,
    header: bool | None = None,
    documents: Split | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    quoting: Quoting | None = None,
    out: PathLike | None = None,
    cache: PathLike | None = None,
    **options: Any,
) -> Any:
    """Teaches a student the teacher's answers, and returns it. The arguments are the flags of `tfm distill`.

    `text` is files or a table in memory, and `texts` the inputs themselves, as the teacher takes them.
    """
    return _trained(DISTILL, locals())


def fit(
    loss: Loss,
    params: Params,
    examples: Any,
    valid: Any = None,
    *,
    out: PathLike | None = None,
    batch_size: int = BATCH_SIZE,
    **options: Any,
) -> Params:
    """Trains `params` to lower any pure loss, and returns the best on `valid`, or else the last.

    `loss(params, batch, seeds)` gives `{name: (sums, weights)}`, each with one number a row. A name that ends in `loss`
    is trained, and any other is reported. The options are the training flags of the commands.
    """
    if options.pop("config", None) is not None:
        raise UserError("config does not apply to tfm.fit; pass its options as keywords")
    checkpoint = as_checkpoint(options.pop("checkpoint", "best"))
    if batch_size is not BATCH_SIZE:
        options["batch_size"] = batch_size
    run = run_command(command_of(FIT, OwnSources(loss, params, examples, valid), options, out=out))
    return jax.device_put(run.params(run.run_spec(FIT, schema_of), checkpoint, lambda _: as_arrays(params)))


def probe(
    kind: Literal["classify", "regress", "tag"],
    model: PathLike | Model,
    train: Data,
    valid: Data | None = None,
    *,
    text_columns: Sequence[int | str] | None = None,
    label_column: int | str | None = None,
    header: bool | None = None,
    ignore_label: Any = None,
    encoding: str | None = None,
    separator: str | None = None,
    quoting: Quoting = "auto",
    examples: int = 2000,
    seed: int = 0,
) -> "LayerScores":
    """Fits a linear model on each layer's states, and scores it. Of each file, a sample of `examples` is used."""
    data = labelled_sources(dict(locals()))
    from tfm.tasks.probe.layers import score_layers  # slow to import

    return score_layers(problem_named(kind), load_pretrained(model), data, examples, seed)


def _trained(task: str, arguments: dict[str, Any]) -> Any:
    """The `arguments` of a training function are its flags, by the same names. One that is None was not given."""
    given = {name: value for name, value in arguments.items() if name not in ("kind", "options") and value is not None}
    command = command_for(task, given | arguments["options"])
    if for_the_shell := [name for name in SHELL_FLAGS if getattr(command, name)]:
        raise UserError(f"{flag(for_the_shell[0])} is a flag of the tfm command, and no option in Python")
    return load(run_command(command).folder, **command.overrides)
