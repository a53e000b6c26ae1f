"""Training curves."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from tfm.viz.picture import Lettering, Picture

Records = Sequence[Mapping[str, float]]  # the lines of a `metrics.jsonl`
PACE = ("step", "learning_rate", "tokens_per_second", "examples_per_second", "mfu", "epoch", "seconds")
NO_SCORES = ("valid_temperature", "valid_cross_validated", "valid_examples")
PANELS_IN_A_ROW = 3


def plot_curves(records: Records) -> Figure:
    """Losses, scores and the rate."""
    names = _measured(records)
    losses = [name for name in names if name.endswith("loss")]
    scores = [name for name in names if name not in losses]
    only_validated = all(name.startswith("valid_") for name in scores)
    panels = {"loss": losses, "validation score" if only_validated else "score": scores}
    panels = {title: shown for title, shown in panels.items() if shown} | {"learning rate": ["learning_rate"]}
    figure = Picture(4 * len(panels), 3.6)
    for axes, (title, shown) in zip(_panels(figure, len(panels)), panels.items(), strict=True):
        for name in shown:
            _draw(axes, records, name, label="training" if name == "loss" else name.replace("valid_", "validation "))
        axes.set_title(title)
        if title != "learning rate":
            axes.legend()
    return figure


def plot_runs(runs: Sequence[tuple[str, Records]]) -> Figure:
    """A panel for each metric, and a colour for each named run."""
    names = [*_measured([record for _, records in runs for record in records]), "learning_rate"]
    figure = Picture(4 * min(len(names), PANELS_IN_A_ROW), 0.4 + 3.2 * math.ceil(len(names) / PANELS_IN_A_ROW))
    for axes, name in zip(_panels(figure, len(names)), names, strict=True):
        lines = [
            _draw(axes, records, name, color=f"C{n % 10}", linestyle=("-", "--", ":")[n // 10 % 3])
            for n, (_, records) in enumerate(runs)
        ]
        titles = {"loss": "training loss", "learning_rate": "learning rate"}
        axes.set_title(titles.get(name, name.replace("valid_", "validation ")))
    lettering = Lettering(name for name, _ in runs)
    legend = figure.legend(lines, [""] * len(runs), loc="outside upper center", ncols=min(len(runs), 4))
    for text, (name, _) in zip(legend.get_texts(), runs, strict=True):
        text.set(text=lettering(name), **lettering.style)
    return figure


def _measured(records: Records) -> list[str]:
    return list(dict.fromkeys(name for record in records for name in record if name not in PACE + NO_SCORES))


def _panels(figure: Figure, count: int) -> list[Axes]:
    columns = min(count, PANELS_IN_A_ROW)
    panels: list[Axes] = []
    for number in range(1, count + 1):
        axes = figure.add_subplot(math.ceil(count / columns), columns, number, sharex=panels[0] if panels else None)
        axes.set_xlabel("step")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.grid(alpha=0.3)
        panels.append(axes)
    return panels


def _draw(axes: Axes, records: Records, name: str, **style: Any) -> Line2D:
    points = [record for record in records if name in record]
    marker = "o" if name.startswith("valid_") or len(points) == 1 else ""
    (line,) = axes.plot([p["step"] for p in points], [p[name] for p in points], marker=marker, **style)
    return line


def plot_layer_scores(scores: Sequence[float], metric: str) -> Figure:
    figure = Picture(max(5, 0.45 * len(scores)), 3.4)
    axes = figure.subplots()
    axes.plot(scores, marker="o")
    for layer, score in enumerate(scores):
        axes.annotate(f"{score:.1f}", (layer, score), xytext=(0, 6), textcoords="offset points", ha="center", size=8)
    axes.set(title="A linear model on each layer", xlabel="layer (0 is the embeddings)", ylabel=metric)
    axes.set_xticks(range(len(scores)))
    axes.margins(0.08, 0.15)
    axes.grid(alpha=0.3)
    return figure
