"""Heat maps: of queries against keys, and of what a position scheme gives each position."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from tfm.viz.picture import Lettering, Picture

# In inches: a cell that a label fits beside, the narrowest map that a title fits over, and the space between maps.
CELL, NARROWEST, GAP = 0.17, 1.2, 0.28
# A grid with more rows or columns of cells than this has no labels, and small cells.
MOST_LABELS = 256
MAPS_IN_A_ROW = 4


class Grid(NamedTuple):
    """Maps that share their tokens. They are drawn on one Axes, since laying out 144 would take many seconds."""

    maps: Float[np.ndarray, "maps queries keys"]
    titles: Sequence[str]
    columns: int
    queries: Sequence[str]
    keys: Sequence[str]
    sides: tuple[str, str] = ("query", "key")
    heading: str = ""

    @property
    def rows(self) -> int:
        return math.ceil(len(self.maps) / self.columns)

    @property
    def labelled(self) -> bool:
        return max(self.rows * len(self.queries), self.columns * len(self.keys)) <= MOST_LABELS

    @property
    def cell(self) -> float:
        return max(CELL if self.labelled else 0.01, NARROWEST / max(len(self.queries), len(self.keys)))

    @property
    def pitch(self) -> tuple[float, float]:
        """From one map to the next, across and down."""
        return max(self.cell * len(self.keys), NARROWEST) + GAP / 2, self.cell * len(self.queries) + GAP

    @property
    def width(self) -> float:
        return self.columns * self.pitch[0] - GAP / 2


def head_grid(
    weights: Float[np.ndarray, "layers heads queries keys"],
    queries: Sequence[str],
    keys: Sequence[str],
    layers: Sequence[int],
    heads: Sequence[int],
) -> Grid:
    """A row for each of `layers`, and a column for each of `heads`. If there is one of either, the maps wrap."""
    maps = np.stack([weights[layer, head] for layer in layers for head in heads])
    titles = [f"layer {layer}, head {head}" for layer in layers for head in heads]
    columns = len(heads) if min(len(layers), len(heads)) > 1 else min(len(maps), MAPS_IN_A_ROW)
    return Grid(maps, titles, columns, queries, keys)


def plot_weights(grids: Sequence[Grid]) -> Figure:
    """One grid under another, on one scale of colours."""
    scale = Normalize(min(0, *(grid.maps.min() for grid in grids)), max(1, *(grid.maps.max() for grid in grids)))
    figure, image = _plot(grids, scale, extra_width=0.9)
    shrink = min(0.8, 2.5 / figure.get_figheight())
    figure.colorbar(image, ax=figure.axes, label="weight", shrink=shrink, aspect=15, pad=0.02)
    return figure


def plot_mask(allowed: Bool[np.ndarray, "rows queries keys"], queries: Sequence[str], keys: Sequence[str]) -> Figure:
    titles = [f"row {row}" if len(allowed) > 1 else "" for row in range(len(allowed))]
    grid = Grid(allowed, titles, min(len(allowed), MAPS_IN_A_ROW), queries, keys, heading="dark: seen")
    return _plot([grid], Normalize(0, 1.2), extra_width=0)[0]


def _plot(grids: Sequence[Grid], scale: Normalize, extra_width: float) -> tuple[Figure, AxesImage]:
    labels = [label for grid in grids if grid.labelled for label in (*grid.queries, *grid.keys)]
    letters = Lettering(labels)
    margin = letters.inches(labels) + 0.5
    heights = [grid.rows * grid.pitch[1] for grid in grids]
    width = max(grid.width for grid in grids)
    extra_height = sum(margin + 0.3 * bool(grid.heading) for grid in grids)
    figure = Picture(width + margin + extra_width, sum(heights) + extra_height)
    for axes, grid in zip(figure.subplots(len(grids), squeeze=False, height_ratios=heights)[:, 0], grids, strict=True):
        image = _draw(axes, grid, scale, letters)
        axes.set_xlim(0, width)
        axes.xaxis.label.set_x(grid.width / width / 2)
    return figure, image


def _draw(axes: Axes, grid: Grid, scale: Normalize, letters: Lettering) -> AxesImage:
    (across, down), cell = grid.pitch, grid.cell
    width, height = cell * len(grid.keys), cell * len(grid.queries)
    for number, (values, title) in enumerate(zip(grid.maps, grid.titles, strict=True)):
        left, top = number % grid.columns * across, number // grid.columns * down
        extent = (left, left + width, top + height, top)
        image = axes.imshow(values, cmap="Blues", norm=scale, extent=extent, aspect="auto")
        axes.text(left, top - 0.04, title, fontsize=8, va="bottom")
    axes.set(ylim=(grid.rows * down - GAP, -GAP), frame_on=False)
    for axis, tokens, count, pitch, side in (
        (axes.yaxis, grid.queries, grid.rows, down, grid.sides[0]),
        (axes.xaxis, grid.keys, grid.columns, across, grid.sides[1]),
    ):
        shown = [letters(token) for token in tokens] if grid.labelled else []
        indices = [n * pitch + (place + 0.5) * cell for n in range(count) for place in range(len(shown))]
        upright = axis is axes.yaxis or letters.inches(tokens) < cell
        axis.set_ticks(indices, shown * count, rotation=0 if upright else 90, **letters.style)
        axis.set_label_text(side if shown else f"{side} ({len(tokens)} in each map: too many to label)", fontsize=9)
    axes.tick_params(length=0)
    axes.set_title(grid.heading, loc="left", fontsize=10)
    return image


class Panel(NamedTuple):
    values: Float[np.ndarray, "rows columns"]
    title: str
    rows: str = "position"
    columns: str = "position"


def plot_positions(*panels: Panel) -> Figure:
    figure = Picture(4.2 * len(panels), 3)
    for axes, panel in zip(figure.subplots(1, len(panels)), panels, strict=True):
        colours, scale, beyond = "Blues", None, "neither"
        if panel.values.min() < 0 < panel.values.max():
            # Zero is white. A trained table has a few huge values, which would leave all the others white too.
            sizes = np.abs(panel.values)
            reach = np.quantile(sizes, 0.99)
            colours, scale = "RdBu", CenteredNorm(halfrange=reach)
            beyond = "both" if sizes.max() > reach else "neither"
        image = axes.imshow(panel.values, colours, scale, aspect="auto", interpolation="nearest")
        figure.colorbar(image, extend=beyond)
        axes.set(ylabel=panel.rows, xlabel=panel.columns)
        axes.set_title(panel.title, fontsize=10)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True))
    return figure
