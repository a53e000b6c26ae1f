"""The attention weights of one text, and the ways to look at them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from tfm.errors import UserError
from tfm.runtime.paths import replacing
from tfm.viz import page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_TOKENS = 256
# Enough for 12 layers of 12 heads at that length, which make a page of 25 MB.
MOST_WEIGHTS = 10_000_000
SUFFIXES = (".html", ".png", ".svg")
# What the rows and the columns are, where "query" and "key" would leave a reader guessing.
SIDES = {"cross": ("token being written", "source token")}


class Attention:
    """Made by a model's `attention`. Each member maps a kind of attention (`encoder`, `decoder`, `cross`) to its value.

    `weights[kind][layer, head, query, key]` is how much the token `queries[kind][query]` takes from `keys[kind][key]`.
    """

    def __init__(
        self,
        weights: Mapping[str, Float[np.ndarray, "layers heads queries keys"]],
        queries: Mapping[str, Sequence[str]],
        keys: Mapping[str, Sequence[str]],
    ) -> None:
        if not (isinstance(weights, Mapping) and weights and set(weights) == set(queries) == set(keys)):
            raise UserError("weights, queries and keys must be dicts with the same kinds of attention as their keys")
        self.weights = {kind: np.asarray(array, np.float32) for kind, array in weights.items()}
        self.queries, self.keys = ({kind: list(map(str, side[kind])) for kind in weights} for side in (queries, keys))
        for kind, array in self.weights.items():
            rows, columns = len(self.queries[kind]), len(self.keys[kind])
            if array.shape[2:] != (rows, columns) or not array.size:
                raise UserError(f"weights of shape {array.shape} do not fit {rows} queries and {columns} keys")
            if not np.isfinite(array).all():
                raise UserError("some attention weights are not finite; check the model's weights and its attention")
        require_showable([array.shape for array in self.weights.values()])

    def plot(self, kind: str | None = None, *, layer: int | None = None, head: int | None = None) -> "Figure":
        """Heat maps: of every kind, layer and head, or of the one given."""
        from tfm.viz.heat_maps import head_grid, plot_weights  # every model imports this file, and matplotlib is slow

        if kind not in (None, *self.weights):
            raise UserError(f"kind must be {' or '.join(self.weights)}, not {kind!r}")
        grids = []
        for name in self.weights if kind is None else [kind]:
            weights = self.weights[name]
            chosen = _chosen("layer", layer, weights.shape[0]), _chosen("head", head, weights.shape[1])
            grid = head_grid(weights, self.queries[name], self.keys[name], *chosen)
            grids.append(grid._replace(sides=SIDES.get(name, grid.sides), heading=f"{name} attention"))
        return plot_weights(grids)

    def save(self, path: str | os.PathLike[str]) -> None:
        """The page as `.html`, or the heat maps as `.png` or `.svg`."""
        path = require_savable(path)
        with replacing(path) as partial:
            if path.suffix.lower() == ".html":
                partial.write_text(page.document(self._repr_html_()), encoding="utf-8")
            else:
                self.plot().savefig(partial)

    def _repr_html_(self) -> str:
        return page.fragment(
            page.View(kind, weights, self.queries[kind], self.keys[kind], SIDES.get(kind, ("query", "key")))
            for kind, weights in self.weights.items()
        )

    def __repr__(self) -> str:
        return f"<Attention: {', '.join(f'{kind} {array.shape}' for kind, array in self.weights.items())}>"


def require_showable(shapes: Sequence[tuple[int, ...]]) -> None:
    """Takes the shapes alone, so that a text can be refused before a model runs on it."""
    tokens, weights = max(max(shape[2:]) for shape in shapes), sum(np.prod(shape) for shape in shapes)
    if tokens > MOST_TOKENS:
        raise UserError(f"the text has {tokens:,} tokens, and attention is shown for {MOST_TOKENS} at most; shorten it")
    if weights > MOST_WEIGHTS:
        raise UserError(
            f"{tokens} tokens make {weights:,} weights in this model, and {MOST_WEIGHTS:,} are shown at most; "
            f"shorten the text to {int(tokens * (MOST_WEIGHTS / weights) ** 0.5)} tokens"
        )


def require_savable(path: str | os.PathLike[str]) -> Path:
    path = Path(path)
    if path.suffix.lower() not in SUFFIXES or not path.parent.is_dir():
        raise UserError(f"cannot write {path}: give a .html, .png or .svg file in a folder that exists")
    return path


def _chosen(name: str, number: int | None, count: int) -> Sequence[int]:
    if number is not None and number not in range(-count, count):
        raise UserError(f"{name} must be from 0 to {count - 1}, or negative to count from the end, not {number!r}")
    return range(count) if number is None else [int(number) % count]
