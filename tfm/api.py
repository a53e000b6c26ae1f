"""The functions that train. Each takes the same steps, which the commands share:

1. read the data, and open the model to start from, if any;
2. the task's `prepare` tokenises, stores and packs the data, and gives a `Job`;
3. `launch` runs it: a batch, a step, and now and then a checkpoint;
4. the run folder is loaded as any other.
"""

import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from tfm.config import as_boolean, flag
from tfm.data.readers.documents import Paths, Split, TextColumns, as_texts
from tfm.data.readers.examples import Columns
from tfm.data.readers.files import Format, Quoting
from tfm.data.readers.sources import Pairs, PairSources, TextSources
from tfm.errors import UserError
from tfm.families import BACKBONES, TRANSLATOR, Family, family_of, resolve
from tfm.inference.model import Model
from tfm.inference.overrides import as_overrides
from tfm.layers.attention import Attend
from tfm.layers.block import Block
from tfm.loading import load, load_backbone
from tfm.runtime.paths import PathLike
from tfm.tasks.jobs import Job, Request
from tfm.tasks.launch import launch
from tfm.training.run import Run

if TYPE_CHECKING:
    from tfm.inference.predictor import Predictor
    from tfm.inference.translator import Translator
    from tfm.tasks.probe import LayerScores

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
    if kind not in BACKBONES:
        raise UserError(f"the first argument is the kind of model, one of {', '.join(BACKBONES)}; not {kind!r}")
    format = Format(encoding=encoding, separator=separator, quoting=quoting)
    text, valid_text = _either("text", text, texts), _either("valid_text", valid_text, valid_texts)
    data = TextSources(text, valid_text, documents, tfds, text_columns, format)
    request = Request(out, preset, init, tokenizer, cache, options, as_overrides(attend, block), weights=weights)
    run = launch(partial(prepare_pretraining, kind, data, as_boolean("classic", classic)), request, started)
    return load(run.folder, **request.overrides)


def finetune(
    kind: Literal["classify", "regress", "tag", "qa", "choose"],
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
    (question, context, answer) or (context, choice, choice, ..., label). `out`, `attend` and `block` work as in
    `tfm.train`.
    """
    started = time.monotonic()
    overrides = (model._overrides if isinstance(model, Model) else {}) | as_overrides(attend, block)
    request = Request(out, preset, cache=cache, options=options, overrides=overrides)
    format = Format(encoding=encoding, separator=separator, quoting=quoting)
    columns = Columns.of(text_columns, label_column, header, ignore_label, format)
    run = launch(partial(prepare_finetuning, kind, model, train, valid, columns), request, started)
    return load(run.folder, **overrides)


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
    from tfm.tasks.probe import score_layers  # slow to import

    format = Format(encoding=encoding, separator=separator, quoting=quoting)
    columns = Columns.of(text_columns, label_column, header, ignore_label, format)
    return score_layers(kind, load_backbone(model), train, valid, columns, examples, seed)


def prepare(family: Family, data: PairSources | TextSources, request: Request) -> Job:
    training, validation = data.open()
    request = request._replace(corpora=getattr(training, "names", [str(training)]))
    if request.init is not None:
        request = request._replace(start=_start(family, request))
    return resolve(family.prepare)(training, validation, request)


def prepare_pretraining(kind: str, data: TextSources, classic: bool, request: Request) -> Job:
    family = BACKBONES[kind]
    given = [*request.options] if request.weights is None else [*request.options, "weights"]
    unused = [option for option in given if option in family.unused]
    if classic and family.classic:
        request = request._replace(options={**resolve(family.classic), **request.options})
    elif classic:
        unused.append("classic")
    if unused:
        raise UserError(f"{flag(unused[0])} does not apply to {kind}")
    return prepare(family, data, request)


def prepare_finetuning(
    kind: str, model: PathLike | Model, train: Data, valid: Data | None, columns: Columns, request: Request
) -> Job:
    from tfm.tasks.finetune.runs import prepare  # slow to import

    start = load_backbone(model, **request.overrides)
    family = family_of(start._backbone)
    return prepare(kind, family.task, family.finetuning, train, valid, columns, request._replace(start=start))


def _either(name: str, paths: Any, texts: Iterable[str] | None) -> Any:
    if paths is not None and texts is not None:
        raise UserError(f"give either {name} or {name}s")
    return paths if texts is None else as_texts(texts)


def _start(family: Family, request: Request) -> Model:
    """The model that --init names, without any fine-tuned head."""
    if family is TRANSLATOR:  # none is published, so the Hub is not asked
        Run(request.init or "").require_task(family.task)
    model = request.init if isinstance(request.init, Model) else load(request.init or "", **request.overrides)
    wanted = resolve(family.model)
    backbone = getattr(model, "_backbone", model)
    if not isinstance(backbone, wanted):
        raise UserError(f"--init {request.init} holds {model._noun}, and this command trains {wanted._noun}")
    if backbone is model:
        return model
    # A fine-tuned model's preset names a recipe of fine-tuning, so it goes on as a published one does.
    preset = "published" if family.published else "tiny"
    return wanted(backbone.module, backbone.params, backbone.tokenizer, backbone._limits, backbone.folder, preset)
