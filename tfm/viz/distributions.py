"""A model's distribution over each next token, beside the token that was due."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from tfm.viz.picture import Lettering, Picture

CELL = 0.3  # inches
RIVALS = 6


def plot_distributions(
    log_probs: Float[np.ndarray, "length vocab"], target: Sequence[int], pieces: Callable[[Sequence[int]], list[str]]
) -> Figure:
    """Columns are the target's tokens, the likeliest of the others, and the sum of all that are left."""
    probabilities, steps = np.exp(log_probs), np.arange(len(target))
    ids = list(dict.fromkeys(target))
    ids += [id for id in np.argsort(-probabilities.max(axis=0)).tolist() if id not in ids][:RIVALS]
    shown = np.column_stack([probabilities[:, ids], np.delete(probabilities, ids, axis=1).sum(axis=1)])
    one_hot = np.eye(len(ids) + 1)[[ids.index(id) for id in target]]
    losses = -log_probs[steps, target]

    columns = [*pieces(ids), "all others"]
    letters = Lettering(columns)
    margin, width = letters.inches(columns) + 0.6, CELL * len(columns)
    figure = Picture(1.7 * width + 2 + margin, CELL * len(target) + margin + 0.3)
    wanted, given, cost = figure.subplots(1, 3, sharey=True, width_ratios=[0.7 * width, width, 1.8])
    for axes, values, title in ((wanted, one_hot, "the target, one-hot"), (given, shown, "the model, in percent")):
        axes.imshow(values, "Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_xticks(range(len(columns)), map(letters, columns), rotation=90, **letters.style)
        axes.set_title(title, fontsize=10)
    for row, column in np.argwhere(shown >= 0.005):
        value = shown[row, column]
        colour = "white" if value > 0.55 else "black"
        given.text(column, row, f"{100 * value:.0f}", ha="center", va="center", fontsize=8, color=colour)
    wanted.set_yticks(steps, map(letters, pieces(target)), **letters.style)
    wanted.set_ylabel("token due")
    cost.bar_label(cost.barh(steps, losses), fmt="%.2f", fontsize=8, padding=2)
    cost.set(xlim=(0, 1.3 * max(losses.max(), np.log(log_probs.shape[1]))), xlabel="−log p(token due)")
    cost.set_title(f"loss: mean {losses.mean():.2f}", fontsize=10)
    return figure
