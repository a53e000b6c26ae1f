"""Changes the model that a run starts from: fewer blocks, more tokens, or another pair of languages."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from tfm.config import flag
from tfm.data.readers.text import read_lines
from tfm.data.tokenizers.multilingual import FLAGS, require_multilingual
from tfm.errors import UserError
from tfm.inference.model import Model
from tfm.layers.config import TransformerConfig
from tfm.runtime.console import counted, listed, say
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike

MOST_TOKENS = 100_000
LANGUAGES = ("source_language", "target_language")


def adapted(model: Model, asked: Mapping[str, Any], add_tokens: PathLike | None) -> Model:
    """By those of the `asked` options that name its depths and its languages."""
    if isinstance(model.module.config, TransformerConfig):
        model = _with_fewer_blocks(model, asked)
    if any(languages := [asked.get(name) for name in LANGUAGES]):
        model = _with_languages(model, *languages)
    return model if add_tokens is None else _with_words(model, add_tokens)


def kept_blocks(depth: int, count: int, period: int = 1) -> list[int]:
    """Evenly spaced, from the first. Where kinds of blocks repeat with a `period`, each place keeps its kind."""
    skipped = np.linspace(0, (depth - count) // period, count)
    return [n + period * int(periods + 0.5) for n, periods in enumerate(skipped)]


def _with_fewer_blocks(model: Model, asked: Mapping[str, Any]) -> Model:
    config, params = model.module.config, dict(model.params["params"])
    stacks = {"layers": ("encoder" if "encoder" in params else "decoder", config.layers)}
    if "decoder_layers" in config.names():
        stacks["decoder_layers"] = "decoder", config.decoder_depth
    depths = {name: depth for name, (_, depth) in stacks.items()}
    changes = {name: asked[name] for name in stacks if asked.get(name) not in (None, depths[name])}
    if not changes:
        return model
    shallower = config.updated(depths | changes)
    for name, count in changes.items():
        stack, depth = stacks[name]
        if count > depth:
            raise UserError(f"{flag(name)} must be at most {depth} for this model, not {count}")
        kept = kept_blocks(depth, count, config.global_every if config.local_window else 1)
        others = {part: x for part, x in params[stack].items() if not part.startswith("layer_")}
        params[stack] = others | {f"layer_{n}": params[stack][f"layer_{old}"] for n, old in enumerate(kept)}
        say(f"of the {stack}'s {depth} blocks, kept {listed(list(map(str, kept)), 24)}, counted from 0")
    return _rebuilt(model, model.tokenizer, shallower, params)


def _with_languages(model: Model, source: str | None, target: str | None) -> Model:
    """A new language's token starts at the mean of the others'."""
    tokenizer = require_multilingual(model.tokenizer)
    for name, code in zip(FLAGS, (source, target), strict=True):
        if code and code not in tokenizer.codes and (token := tokenizer.token_of(code)):
            say(f"{name} {code} is new to this model, so it gets a token of its own")
            larger = tokenizer.with_tokens([token], special=True)
            model = _with_rows(model, larger, {larger.codes[code]: list(tokenizer.codes.values())})
            tokenizer = larger
    return _rebuilt(model, tokenizer.speaking(source, target), model.module.config, model.params["params"])


def _with_words(model: Model, file: PathLike) -> Model:
    """A new word's embedding starts at the mean of the pieces that spelled it."""
    tokenizer = model.tokenizer
    if not hasattr(tokenizer, "with_tokens"):
        raise UserError("--add-tokens needs a BERT or a published translator; leave it out for this model")
    words = _read_words(file)
    # As in running text, where a vocabulary of bytes spells the space too.
    pieces = dict(zip(words, tokenizer.encode_all([" " + word for word in words]), strict=True))
    unknown = getattr(tokenizer, "unknown_id", None)
    new = [word for word, ids in pieces.items() if len(ids) > 1 or ids == [unknown]]
    larger = tokenizer.with_tokens(new) if new else tokenizer
    found = zip(new, larger.encode_all(new), strict=True)
    parents = {ids[0]: pieces[word] for word, ids in found if len(ids) == 1 and ids[0] >= len(tokenizer)}
    others = f"; the vocabulary had the other {len(words) - len(parents):,}" if len(parents) < len(words) else ""
    say(f"added {counted(len(parents), 'token')} for the words of {file}{others}")
    return _with_rows(model, larger, parents)


def _read_words(file: PathLike) -> list[str]:
    words: dict[str, None] = {}
    for number, line in enumerate(read_lines(file), 1):
        if "\t" in line.strip():
            raise UserError(f"{file}, line {number}, has a tab; --add-tokens takes one word or phrase on each line")
        words[line.strip()] = None
        if len(words) > MOST_TOKENS:
            raise UserError(f"{file} has more than {MOST_TOKENS:,} words, which is the most for --add-tokens")
    words.pop("", None)
    if not words:
        raise UserError(f"{file} is empty; --add-tokens takes one word or phrase on each line")
    return list(words)


def _with_rows(model: Model, tokenizer: Any, parents: Mapping[int, Sequence[int]]) -> Model:
    """Each new id gets the mean of its `parents`' rows. A table may have spare rows for some."""
    params, size = dict(model.params["params"]), max(model.module.config.vocab_size, len(tokenizer))

    def grown(table: Any) -> Any:
        table = np.asarray(table)
        rows = np.concatenate([table, np.zeros((size - len(table), *table.shape[1:]), table.dtype)])
        for id, some in parents.items():
            rows[id] = table[list(some)].mean(axis=0)
        return jnp.asarray(rows)

    for part, name in ("embedding", "table"), ("output", "table"), ("masked_lm", "bias"):
        if part in params:
            params[part] = params[part] | {name: grown(params[part][name])}
    if "bias" in params:
        params["bias"] = grown(params["bias"])
    return _rebuilt(model, tokenizer, model.module.config.updated({"vocab_size": size}), params)


def _rebuilt(model: Model, tokenizer: Any, config: TransformerConfig, params: Params) -> Model:
    network, module = model.network.in_jax("be trained"), model.module.clone(config=config)
    return model.with_parts(tokenizer, replace(network, module=module, params={"params": params}))
