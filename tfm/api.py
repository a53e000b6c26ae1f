"""The functions that train. Each takes the same steps, which the commands share:

1. read the data, and open the model to start from, if any;
2. the task's `prepare` tokenises, stores and packs the data, and gives a `Job`;
3. `launch` runs it: a batch, a step, and now and then a checkpoint;
4. the run folder is loaded as any other.
"""

import inspect
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

import jax

from tfm.config import as_boolean
from tfm.data.readers.documents import Paths, Split, TextColumns, as_texts
from tfm.data.readers.examples import Columns
from tfm.data.readers.files import Format, Quoting
from tfm.data.readers.sources import Pairs, PairSources, TextSources
from tfm.errors import UserError
from tfm.families import TRANSLATOR
from tfm.inference.model import Model
from tfm.layers.attention import Attend
from tfm.layers.block import Block
from tfm.loading import load, load_backbone
from tfm.preparing import Data, prepare, prepare_finetuning, prepare_pretraining, task_and_configs
from tfm.runs.config_file import with_config
from tfm.runs.folder import as_checkpoint
from tfm.runs.launch import launch
from tfm.runs.overrides import as_overrides
from tfm.runs.request import Request
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike
from tfm.tasks.fit import task as own_loss
from tfm.tasks.fit.task import Loss

if TYPE_CHECKING:
    from tfm.tasks.finetune.model import Predictor
    from tfm.tasks.probe.layers import LayerScores
    from tfm.tasks.translate.model import Translator

Call = TypeVar("Call", bound=Callable[..., Any])


def _configurable(function: Call) -> Call:
    """Lets a training call take `config=FILE`, whose flags become the arguments that are not given."""

    @wraps(function)
    def call(*arguments: Any, config: PathLike | None = None, **keywords: Any) -> Any:
        if config is None:
            return function(*arguments, **keywords)
        signature = inspect.signature(function)
        given = signature.bind_partial(*arguments, **keywords).arguments
        given |= given.pop("options", {})
        task, configs = task_and_configs(given.get("kind"), "model" in signature.parameters)
        known = [*signature.parameters, "checkpoint", *(name for kind in configs for name in kind.names())]
        return function(**with_config(config, task, {k: v for k, v in given.items() if v is not None}, known))

    return cast(Call, call)


@_configurable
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
    quoting: Quoting = "auto",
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
    started = time.monotonic()
    format = Format(encoding=encoding, separator=separator, quoting=quoting)
    data = PairSources(source, target, pairs, columns, valid_source, valid_target, valid_pairs, tfds, languages, format)
    request = Request(out, preset, init, tokenizer, cache, options, as_overrides(attend, block), weights=weights)
    run = launch(partial(prepare, TRANSLATOR, data), request, started)
    return load(run.folder, **request.overrides)


@_configurable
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
    quoting: Quoting = "auto",
    out: PathLike | None = None,
    preset: str | None = None,
    classic: bool = False,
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
    started = time.monotonic()
    format = Format(encoding=encoding, separator=separator, quoting=quoting)
    text, valid_text = _either("text", text, texts), _either("valid_text", valid_text, valid_texts)
    data = TextSources(text, valid_text, documents, tfds, text_columns, format)
    request = Request(out, preset, init, tokenizer, cache, options, as_overrides(attend, block), weights=weights)
    run = launch(partial(prepare_pretraining, kind, data, as_boolean("classic", classic)), request, started)
    return load(run.folder, **request.overrides)


@_configurable
def finetune(
    kind: Literal["classify", "regress", "tag", "qa", "choose", "embed"],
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
    out: PathLike | None = None,
    preset: str | None = None,
    cache: PathLike | None = None,
    attend: Attend | None = None,
    block: type[Block] | None = None,
    **options: Any,
) -> "Predictor":
    """Fine-tunes `model`, and returns it with its best weights. The arguments are the flags of `tfm finetune`.

    `train` and `valid` may also be tables in memory, or tuples: (text, label), (text, text, label), (words, tags),
    (question, context, answer), (context, choice, choice, ..., label) or (text, its match). `out`, `attend` and
    `block` work as in `tfm.train`.
    """
    started = time.monotonic()
    overrides = (model._overrides if isinstance(model, Model) else {}) | as_overrides(attend, block)
    request = Request(out, preset, cache=cache, options=options, overrides=overrides)
    format = Format(encoding=encoding, separator=separator, quoting=quoting)
    columns = Columns.of(text_columns, label_column, header, ignore_label, format)
    run = launch(partial(prepare_finetuning, kind, model, train, valid, columns), request, started)
    return load(run.folder, **overrides)


def fit(
    loss: Loss,
    params: Params,
    examples: Any,
    valid: Any = None,
    *,
    out: PathLike | None = None,
    batch_size: int = own_loss.BATCH_SIZE,
    **options: Any,
) -> Params:
    """Trains `params` to lower any pure loss, and returns the best on `valid`, or else the last.

    `loss(params, batch, seeds)` gives `{name: (sums, weights)}`, each with one number a row. A name that ends in `loss`
    is trained, and any other is reported. The options are the training flags of the commands.
    """
    started = time.monotonic()
    checkpoint = as_checkpoint(options.pop("checkpoint", "best"))
    if batch_size is not own_loss.BATCH_SIZE:
        options["batch_size"] = batch_size
    request = Request(out, options=options)
    run = launch(partial(own_loss.prepare, loss, params, examples, valid), request, started)
    return jax.device_put(run.params(lambda _: own_loss.as_arrays(params), checkpoint))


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
    from tfm.tasks.probe.layers import score_layers  # slow to import

    format = Format(encoding=encoding, separator=separator, quoting=quoting)
    columns = Columns.of(text_columns, label_column, header, ignore_label, format)
    return score_layers(kind, load_backbone(model), train, valid, columns, examples, seed)


def _either(name: str, paths: Any, texts: Iterable[str] | None) -> Any:
    if paths is not None and texts is not None:
        raise UserError(f"give either {name} or {name}s")
    return paths if texts is None else as_texts(texts)
