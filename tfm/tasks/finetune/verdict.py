"""The last lines of fine-tuning: what the model that was kept scores, and whether training helped."""

import math
from collections.abc import Mapping

from tfm.data.readers.examples import Example
from tfm.runtime.console import counted, say, warn
from tfm.tasks.finetune.problem import Problem
from tfm.training.records import Record

CROSS_VALIDATED = "cross_validated"  # among the metrics of step 0: the probe's score, on its `examples`
LOSS_FALL, SCORE_RISE = 0.1, 2  # a share, and points


def say_verdict(
    problem: Problem, examples: list[Example], valid: list[Example], validations: Mapping[int, Record], best: int
) -> None:
    """`best` is the step that the run keeps."""
    metric, kept = problem.metrics[0], validations.get(best, {})
    if metric not in kept:
        say("no label has two examples, so nothing is left to score the model on; tfm evaluate scores it on more")
        return
    if CROSS_VALIDATED in kept:
        score, count, scored = kept[CROSS_VALIDATED], int(kept["examples"]), [*examples, *valid]
        how = f"by cross-validation on {counted(count, 'example')}"
    else:
        score, count, scored = kept[metric], len(valid), valid
        how = f"on {counted(count, 'validation example')}"
    line = f"{metric} {score:.1f} {how}"
    if metric == "accuracy" and problem.head == "text":
        line += f" (likely within {2 * deviation(score, count):.0f} of the truth)"
    if best and 0 in validations:
        line += f"; the starting point had {validations[0][metric]:.1f}"
    guesses = problem.commonest_guesses(scored)
    floor = (problem.score(scored, guesses)[metric] or 0.0) if guesses else 0.0
    say(line + (f"; the commonest class alone would have {floor:.1f}" if guesses else ""))
    if not best and len(validations) > 1:
        say("training did not clearly beat its starting point, so the run keeps that")

    if score <= floor + deviation(floor if guesses else 50, count) * (1 if guesses else 2):
        warn("the model has not clearly learned anything; check the labels, or give more examples or another --model")
    elif _was_still_learning(validations, metric):
        warn("the model was still learning when the run ended; more --epochs may help")


def deviation(score: float, count: int) -> float:
    """Of a percentage of so many examples. Four more, of which two are right, keep it from 0 (Agresti and Coull)."""
    share = (max(score, 0) / 100 * count + 2) / (count + 4)
    return 100 * math.sqrt(share * (1 - share) / (count + 4))


def _was_still_learning(validations: Mapping[int, Record], metric: str) -> bool:
    """Whether both the loss and the score still got much better over the last third of the run."""
    steps = sorted(validations)
    earlier = [validations[step] for step in steps if step <= 2 / 3 * steps[-1]]
    if not steps[-1] or not earlier:
        return False
    last = validations[steps[-1]]
    has_fallen = last["loss"] < (1 - LOSS_FALL) * min(metrics["loss"] for metrics in earlier)
    return has_fallen and last[metric] > max(metrics[metric] for metrics in earlier) + SCORE_RISE
