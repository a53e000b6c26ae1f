"""A score for each layer of a model."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from tfm.viz.picture import Picture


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
