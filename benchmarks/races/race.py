"""Wall time from raw text to a fixed quality, against tuned peers.

A run is a process of its own, with no cache, and its clock starts with the process. The clock stops while it validates.

Each side first gets its faster precision and a sweep of rates. Where several models could be the peer, their steps take
about the same time, and the one that leads the sweep goes on. A sweep goes by last scores, so its trials need no clock
and run side by side. A timed trial runs alone. Rates fall to zero over a run, so a side's best time needs the right
budget too: it is made longer or shorter, until it is the shortest that gets there.

A race is a module with a `TITLE`, a `TARGET`, `reached(score)`, the entrants `WE` and `PEER`, and
`run(trial, data, scratch, clock)`.
"""

import argparse
import importlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

from benchmarks.races.trials import Clock, Entrant, Trial
from benchmarks.sides import OURS, PEER_ENVIRONMENT, cpu_name

RACES = ["translation", "bert"]
GROWTH, SMALL_GROWTH, MOST_CHANGES = 1.25, 1.05, 8  # of a budget
CLOSE = 0.005  # to the target, as a share of it
STEPS_TO_TIME = 80  # for the choice of a precision
Curve = list[tuple[float, float]]  # seconds, and the score


class Track:
    """Runs trials, and keeps them in a file, so that a race that is interrupted goes on."""

    def __init__(self, name: str, data: Path, out: Path) -> None:
        self.name, self.data, self.file = name, data, out / f"{name}.jsonl"
        self.race = module_of(name)
        records = map(json.loads, self.file.read_text().splitlines()) if self.file.exists() else ()
        self.curves = {Trial(*record["trial"]): record["curve"] for record in records}

    def curve(self, trial: Trial, core: int | None = None) -> Curve:
        """On all cores, unless one is given."""
        if trial not in self.curves:
            print(f"{self.name}: {trial}", file=sys.stderr)
            self.curves[trial] = self._run(trial, core)
            with self.file.open("a") as file:
                file.write(json.dumps({"trial": trial, "curve": self.curves[trial], "cpu": cpu_name()}) + "\n")
        return self.curves[trial]

    def last_score(self, trial: Trial) -> float:
        return self.curve(trial)[-1][1]

    def arrives(self, trial: Trial) -> bool:
        return self.race.reached(self.last_score(trial))

    def seconds(self, trial: Trial) -> float:
        """To the target; infinite if it is not reached."""
        return self.curve(trial)[-1][0] if self.arrives(trial) else float("inf")

    def best(self, entrant: Entrant) -> Trial:
        """The timed trial that arrives soonest."""
        trial = self._sweep(entrant)._replace(steps=entrant.steps, timed=True)
        got_there, tried = self.arrives(trial), [trial]
        for _ in range(MOST_CHANGES):
            if self.arrives(trial) != got_there or (got_there and self._ends_close(trial)):
                break
            growth = SMALL_GROWTH if self._ends_close(trial) else GROWTH
            trial = trial._replace(steps=round(trial.steps / growth if got_there else trial.steps * growth))
            tried.append(trial)
        return min(tried, key=self.seconds)

    def _ends_close(self, trial: Trial) -> bool:
        """Whether it ran to its very end, and is far nearer to the target than a much changed budget would be."""
        is_last = len(self.curve(trial)) * trial.every >= trial.steps
        return is_last and abs(self.last_score(trial) / self.race.TARGET - 1) < CLOSE

    def _faster_precision(self, side: str, rate: float | None) -> str:
        precisions = ["default"] if side == OURS else peer_precisions()
        if len(precisions) == 1:
            return precisions[0]
        short = [Trial(side, precision, rate, STEPS_TO_TIME) for precision in precisions]
        return min(short, key=self._quickest_stretch).precision

    def _quickest_stretch(self, trial: Trial) -> float:
        """The seconds between two validations. A sum would bring in the start-up, and whatever slowed the machine."""
        return min(later - earlier for (earlier, _), (later, _) in itertools.pairwise(self.curve(trial)))

    def _sweep(self, entrant: Entrant) -> Trial:
        sweep = []
        for side, rates in entrant.rates.items():
            precision = self._faster_precision(side, rates[0])
            sweep += [Trial(side, precision, rate, entrant.sweep_steps, timed=False) for rate in rates]
        if len(sweep) == 1:
            return sweep[0]
        cores = sorted(os.sched_getaffinity(0))
        with ThreadPoolExecutor(len(cores)) as pool:
            for first in range(0, len(sweep), len(cores)):
                list(pool.map(self.curve, sweep[first:], cores))
        is_higher_better = self.race.reached(float("inf"))
        return (max if is_higher_better else min)(sweep, key=self.last_score)

    def _run(self, trial: Trial, core: int | None) -> Curve:
        curve: Curve = []
        with tempfile.TemporaryDirectory() as scratch:
            own = {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/compiled"} if trial.side == OURS else PEER_ENVIRONMENT
            serve = ["--serve", json.dumps(trial), scratch]
            command = [sys.executable, "-m", "benchmarks.races.race", self.name, "--data", self.data, *serve]
            if core is not None:
                command = ["taskset", "--cpu-list", str(core), *command]
                own = own | {"OMP_NUM_THREADS": "1"}
            started = time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | own, process_group=0) as process:
                try:
                    for paused, score in map(json.loads, process.stdout):
                        curve.append((time.perf_counter() - started - paused, score))
                        if self.race.reached(score):
                            return curve
                    if process.wait() or not curve:
                        sys.exit(f"{trial} failed")
                finally:
                    if process.poll() is None:
                        os.killpg(process.pid, signal.SIGKILL)
        return curve


def module_of(name: str) -> ModuleType:
    return importlib.import_module(f"benchmarks.races.{name}")


def peer_precisions() -> list[str]:
    from tfm.runtime.hardware import default_precision

    return sorted({"float32", default_precision(training=True)})


def draw(races: list[tuple[Track, list[Trial]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((5 * len(races), 3.6), layout="constrained")
    for axes, (track, trials) in zip(figure.subplots(1, len(races), squeeze=False)[0], races, strict=True):
        for trial in trials:
            seconds, scores = zip(*track.curve(trial), strict=True)
            time_taken = "not reached" if track.seconds(trial) == float("inf") else f"{seconds[-1]:.0f} s"
            axes.plot(seconds, scores, marker="o", markersize=3, label=f"{trial.side}: {time_taken}")
        axes.axhline(track.race.TARGET, color="grey", linestyle="--", linewidth=1)
        axes.set(title=track.race.TITLE, xlabel="seconds from raw text", xlim=(0, None))
        axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("races", nargs="*", default=RACES, help=f"any of {', '.join(RACES)}; both by default")
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    parser.add_argument("--out", type=Path, default=Path("runs/race"), help="gets the trials and the picture")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        trial, scratch = Trial(*json.loads(arguments.serve[0])), Path(arguments.serve[1])
        module_of(arguments.races[0]).run(trial, arguments.data, scratch, Clock())
        return
    arguments.out.mkdir(parents=True, exist_ok=True)
    races = []
    for name in arguments.races:
        track = Track(name, arguments.data.absolute(), arguments.out)
        ours, peer = trials = [track.best(track.race.WE), track.best(track.race.PEER)]
        sides = [trial._asdict() | {"seconds": track.seconds(trial)} for trial in trials]
        ratio = track.seconds(peer) / track.seconds(ours)
        print(json.dumps({"race": name, "ratio": ratio, "sides": sides, "cpu": cpu_name()}), flush=True)
        races.append((track, trials))
    draw(races, arguments.out / "races.png")


if __name__ == "__main__":
    main()
