"""Plots of what is inside a model. Each returns a matplotlib figure. The names in `__all__` are public."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from matplotlib.figure import Figure

from tfm.data.readers.files import is_path
from tfm.errors import UserError
from tfm.inference.attention import padded
from tfm.layers.attention import Mask
from tfm.layers.config import TransformerConfig
from tfm.layers.disentangled import distance_buckets
from tfm.layers.positions import added_sinusoids, alibi, relative_bias, rotate
from tfm.runs.comparing import short_names
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike, as_path
from tfm.tasks.translate.inspecting import explore, source_ids, target_ids
from tfm.tasks.translate.model import Translator
from tfm.tasks.translate.network import SearchConfig
from tfm.training.reporting import METRICS, read_metrics
from tfm.viz.attention import Attention
from tfm.viz.curves import plot_curves, plot_runs
from tfm.viz.distributions import plot_distributions, plot_tree
from tfm.viz.heat_maps import Panel, head_grid, plot_mask, plot_positions, plot_weights

__all__ = ["attention", "beam_tree", "curves", "mask", "next_tokens", "positions"]

# Past these, a picture is too large to read.
MOST_MASK_ROWS, MOST_MASK_TOKENS = 16, 512
MOST_POSITIONS = 1024
MOST_STEPS, MOST_BEAM = 64, 16


def attention(weights: ArrayLike, queries: Sequence[str], keys: Sequence[str] | None = None) -> Figure:
    """Heat maps of an array of `[[layers,] heads,] queries, keys`. The keys are the queries if not given."""
    array, keys = np.asarray(weights), queries if keys is None else keys
    if array.ndim not in (2, 3, 4):
        raise UserError(f"weights must have the axes [[layers,] heads,] queries, keys, not the shape {array.shape}")
    seen = Attention({"": array[(None,) * (4 - array.ndim)]}, {"": queries}, {"": keys})
    layers, heads = map(range, seen.weights[""].shape[:2])
    grid = head_grid(seen.weights[""], seen.queries[""], seen.keys[""], layers, heads)
    titles = {2: [""], 3: [f"head {head}" for head in heads], 4: grid.titles}[array.ndim]
    return plot_weights([grid._replace(titles=titles)])


def mask(mask: Mask) -> Figure:
    """Which keys each query sees, in each row of a batch."""
    rows, length = len(mask.query_segments), max(np.shape(mask.query_segments)[1], np.shape(mask.key_segments)[1])
    if rows > MOST_MASK_ROWS or length > MOST_MASK_TOKENS:
        raise UserError(
            f"the mask has {rows} rows of {length} tokens; give at most {MOST_MASK_ROWS} rows of {MOST_MASK_TOKENS}"
        )
    allowed = np.asarray(mask.dense())[:, 0]
    return plot_mask(allowed, *([str(place) for place in range(count)] for count in allowed.shape[1:]))


def positions(module: Any, params: Params | None = None, *, length: int | None = None) -> Figure:
    """How a module tells its positions apart: all, or the first `length`. Learned ones need the `params`."""
    if not isinstance(config := getattr(module, "config", None), TransformerConfig):
        raise UserError("this plot needs a module such as tfm.Bert; for a loaded model, give its .module and .params")
    length, most = config.max_length if length is None else length, min(config.max_length, MOST_POSITIONS)
    if not 2 <= length <= most:
        raise UserError(f"cannot draw {length} positions of this model; give a length from 2 to {most}")
    indices = jnp.arange(length)[None]
    if config.positions in ("learned", "relative", "disentangled") and params is None:
        raise UserError(f"{config.positions} positions are among a model's weights; give its params too")
    weights = params["params"] if params else {}
    stack = "encoder" if "encoder" in weights else "decoder"
    if config.positions in ("alibi", "relative"):
        if config.positions == "alibi":
            bias, title = alibi(indices, indices, config.heads), "ALiBi: added to the score"
        else:
            learned, causal = weights[stack]["relative_bias"], stack == "decoder"
            bias = relative_bias(learned, indices, indices, causal, config.bucket_distance)
            title = "relative: added to an earlier key's score"
        (heads,) = np.asarray(bias)
        return plot_positions(Panel(heads[:, :, 0], title, "head", "distance"), Panel(heads[0], "in head 0"))
    if config.positions == "rope":
        ones = jnp.ones((1, length, 1, config.head_width))
        table = np.asarray(rotate(ones, indices, length, config.rope_base, config.interleaved))[0, :, 0]
        title = "RoPE: a query or key of ones, turned"
    elif config.positions == "sinusoidal":
        table = added_sinusoids(config)[:length]
        title = "sinusoids: added to the embedding"
    elif config.positions == "disentangled":
        (buckets,) = distance_buckets(indices, indices[:, :1], config.buckets, config.bucket_distance)
        table = np.asarray(weights[stack]["distance_vectors"])[buckets[:, 0]]
        title = "disentangled: the vector of a distance"
    else:
        table = np.asarray(weights["embedding"]["positions"])[:length]
        title = "learned: added to the embedding"
    return plot_positions(Panel(table, title, columns="feature"), Panel(table @ table.T, "dot products of the rows"))


def next_tokens(
    translator: Translator, text: str, target: str | None = None, *, params: Params | None = None
) -> Figure:
    """The distribution at each token of `target`, given those before it, beside the one-hot target and the loss.

    The target is the translator's own translation if not given. `params` take the place of its weights in the
    distribution: `translator.module.init(...)` gives those of a model that has not been trained.
    """
    source = source_ids(_require_translator(translator).segmenter, text)
    written = target_ids(translator.network, source, target)
    if len(written) > MOST_STEPS:
        raise UserError(f"the target has {len(written)} tokens, and this plot takes {MOST_STEPS}; shorten the text")
    module, read = translator.module, [translator.tokenizer.start_id, *written[:-1]]
    inputs = (padded(ids, module.config.max_length) for ids in (source, read))
    logits: Any = module.apply(translator.params if params is None else params, *inputs)
    log_probs = np.asarray(jax.nn.log_softmax(logits))[0, : len(written)]
    return plot_distributions(log_probs, written, translator.tokenizer.pieces)


def beam_tree(translator: Translator, text: str, *, beam: int = 4, length_penalty: float = 1.0) -> Figure:
    """Every hypothesis that `translator.translate` keeps at each step, with these options."""
    config = SearchConfig(beam=beam, length_penalty=length_penalty)
    source = source_ids(_require_translator(translator).segmenter, text)
    if beam > MOST_BEAM or len(source) > MOST_STEPS:
        raise UserError(
            f"a beam of {beam} over {len(source)} tokens is too large to draw; "
            f"keep to a beam of {MOST_BEAM} and {MOST_STEPS} tokens"
        )
    log_probs, best = explore(translator.network, source, config)
    return plot_tree(log_probs, best, translator.tokenizer.end_id, translator.tokenizer.pieces)


def curves(folder: PathLike | Sequence[PathLike], *others: PathLike) -> Figure:
    """The losses, scores and learning rate of one run or several, finished or not. A model's run is its `.folder`."""
    folders: list[Any] = [folder, *others] if is_path(folder) else [*folder, *others]  # type: ignore[misc]
    runs = [read_metrics(as_path(run) / METRICS) for run in folders]
    for run, records in zip(folders, runs, strict=True):
        if not records:
            raise UserError(f"there are no metrics in {run}; give the --out of a training run that has logged a step")
    if not runs:
        raise UserError("give the folder of at least one run")
    return plot_curves(runs[0]) if len(runs) == 1 else plot_runs(list(zip(short_names(folders), runs, strict=True)))


def _require_translator(model: Translator) -> Translator:
    if not isinstance(model, Translator):
        raise UserError(f"this plot needs a translator from tfm.train or tfm.load, and got {type(model).__name__}")
    return model
