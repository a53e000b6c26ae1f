"""A translator at work: its distribution at each step, and the tree of its beam search."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from tfm.viz.picture import Lettering, Picture

CELL = 0.3  # inches
RIVALS = 6
Path = tuple[int, ...]
ROW = 0.55  # inches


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


def plot_tree(
    log_probs: Mapping[Path, float], best: Path, end_id: int, pieces: Callable[[Sequence[int]], list[str]]
) -> Figure:
    """`log_probs` has each hypothesis, and so each start of one. A column is a step, with its likeliest on top."""
    steps: list[list[Path]] = [[] for _ in range(max(map(len, log_probs)))]
    for path in sorted(log_probs, key=lambda path: -log_probs[path]):
        steps[len(path) - 1].append(path)
    indices = {path: (len(path), rank) for step in steps for rank, path in enumerate(step)}
    tokens = dict(zip(indices, pieces([path[-1] for path in indices]), strict=True))
    parents = {path[:-1] for path in indices}
    letters, rows = Lettering(tokens.values()), max(map(len, steps))

    column = max(letters.inches(tokens.values()), 0.4) + 0.45
    figure = Picture(max(column * (len(steps) + 0.7), 7), ROW * rows + 0.9)
    axes = figure.subplots()
    for path, (x, y) in indices.items():
        won = path == best[: len(path)]
        colour = "tab:blue" if won else "0.6"
        before_x, before_y = indices.get(path[:-1], (0.3, 0))
        # Level stubs at both ends keep a line from crossing the boxes beside its own.
        xs = [before_x, before_x + 0.3, x - 0.3, x] if len(path) > 1 else [before_x, before_x, x - 0.3, x]
        axes.plot(xs, [before_y, before_y, y, y], color=colour, linewidth=2.2 if won else 1, zorder=1 + won)
        ended = path[-1] == end_id
        box = {"boxstyle": "square" if ended else "round", "ec": colour, "fc": "#dbe9f6" if won else "white"}
        ink = "black" if ended or won or path in parents else "0.55"
        label = f"{letters(tokens[path])}\n{log_probs[path]:.2f}"
        axes.text(x, y, label, ha="center", va="center", color=ink, bbox=box, **letters.style)
    axes.set(xlim=(0.25, len(steps) + 0.5), ylim=(rows - 0.5, -0.5), yticks=[], frame_on=False, xlabel="step")
    axes.set_xticks(range(1, len(steps) + 1))
    axes.tick_params(length=0)
    axes.set_title("Under each token, the log-probability so far. Blue: the result. Faint: dropped.", fontsize=10)
    return figure
