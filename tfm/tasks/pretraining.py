"""The kinds of pretraining, and the one function that runs any."""

import time
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from tfm.config import flag
from tfm.data.datasets.passages import Paragraphs
from tfm.data.readers.documents import Paths, Split
from tfm.errors import UserError
from tfm.layers.attention import Attend
from tfm.layers.block import Block
from tfm.models.bert import CLASSIC
from tfm.runtime.paths import PathLike
from tfm.tasks.jobs import Job, Preset, Request
from tfm.tasks.language_model import presets as language_presets
from tfm.tasks.language_model.runs import prepare_elmo, prepare_gpt
from tfm.tasks.launch import launch
from tfm.tasks.masked_lm import presets as bert_presets
from tfm.tasks.masked_lm.runs import prepare as prepare_bert
from tfm.tasks.opening import open_model
from tfm.tasks.parts import own_parts
from tfm.tasks.texts import open_texts
from tfm.tasks.word_vectors.runs import GLOVE_PRESETS, WORD2VEC_PRESETS, prepare_glove, prepare_word2vec
from tfm.training.sparse import UNUSED


class Kind(NamedTuple):
    summary: str
    presets: Mapping[str, Preset]
    prepare: Callable[[Paragraphs, Paragraphs | None, Request], Job]
    classic: Mapping[str, Any] = {}  # what --classic sets
    unused: tuple[str, ...] = ()


_NO_BLOCKS = ("remat", "attention")
KINDS = {
    "bert": Kind("masked LM and next-sentence prediction", bert_presets.PRESETS, prepare_bert, CLASSIC),
    "gpt": Kind("a decoder that predicts the next token", language_presets.GPT_PRESETS, prepare_gpt),
    "elmo": Kind("LSTMs that predict words both ways", language_presets.ELMO_PRESETS, prepare_elmo, {}, _NO_BLOCKS),
    "word2vec": Kind("word vectors by skip-gram or CBOW", WORD2VEC_PRESETS, prepare_word2vec, {}, (*UNUSED, "dropout")),
    "glove": Kind("word vectors from counts of neighbours", GLOVE_PRESETS, prepare_glove, {}, (*UNUSED, "dropout")),
}


def pretrain(
    kind: Literal["bert", "gpt", "elmo", "word2vec", "glove"],
    text: Paths | None = None,
    *,
    valid_text: Paths | None = None,
    documents: Split | None = None,
    tfds: str | None = None,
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

    `out`, `attend` and `block` work as in `tfm.train`.
    """
    started = time.monotonic()
    if kind not in KINDS:
        raise UserError(f"the first argument is the kind of model, one of {', '.join(KINDS)}; not {kind!r}")
    request = Request(out, preset, init, tokenizer, cache, options, own_parts(attend, block))
    run = launch(lambda asked: prepare(kind, (text, valid_text, documents, tfds), classic, asked), request, started)
    return open_model(run.folder, request.parts)


def prepare(name: str, data: tuple[Any, ...], classic: bool, request: Request) -> Job:
    """`data` are the arguments of `open_texts`."""
    kind = KINDS[name]
    for option in (*request.options, *["classic"] * classic):
        if option in kind.unused or (option == "classic" and not kind.classic):
            raise UserError(f"{flag(option)} does not apply to {name}")
    options = {**(kind.classic if classic else {}), **request.options}
    return kind.prepare(*open_texts(*data), request._replace(options=options))
