"""The tree of hypotheses that a search kept."""

from collections.abc import Callable, Mapping, Sequence

from matplotlib.figure import Figure

from tfm.viz.picture import Lettering, Picture

Path = tuple[int, ...]
ROW = 0.55  # inches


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
