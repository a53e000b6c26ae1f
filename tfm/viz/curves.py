"""Training curves."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tfm.viz.picture import Picture


def plot_curves(records: Sequence[Mapping[str, float]]) -> Figure:
    """Losses, validation scores and the rate, from the lines of a `metrics.jsonl`."""
    names = list(dict.fromkeys(name for record in records for name in record))
    losses = [name for name in names if name.endswith("loss")]
    panels = {
        "loss": losses,
        "validation score": [name for name in names if name.startswith("valid_") and name not in losses],
        "learning rate": ["learning_rate"],
    }
    figure = Picture(12, 3.6)
    for axes, (title, shown) in zip(figure.subplots(1, len(panels), sharex=True), panels.items(), strict=True):
        for name in shown:
            points = [record for record in records if name in record]
            label = "training" if name == "loss" else name.replace("valid_", "validation ")
            marker = "o" if name.startswith("valid_") or len(points) == 1 else ""
            axes.plot([p["step"] for p in points], [p[name] for p in points], marker=marker, label=label)
        axes.set(title=title, xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.grid(alpha=0.3)
        if shown and title != "learning rate":
            axes.legend()
    return figure
