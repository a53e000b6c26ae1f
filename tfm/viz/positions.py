"""A position scheme: what it gives each position, and what that makes of two positions."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tfm.viz.picture import Picture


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
