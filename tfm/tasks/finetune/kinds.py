"""The kinds of fine-tuning."""

from tfm.errors import UserError
from tfm.tasks.finetune.choose import Choosing
from tfm.tasks.finetune.classify import Classification
from tfm.tasks.finetune.problem import Problem
from tfm.tasks.finetune.qa import Answering
from tfm.tasks.finetune.regress import Regression
from tfm.tasks.finetune.tag import Tagging

PROBLEMS: dict[str, type[Problem]] = {
    kind.name: kind for kind in (Classification, Regression, Tagging, Answering, Choosing)
}


def problem_named(kind: str) -> type[Problem]:
    if kind not in PROBLEMS:
        raise UserError(f"the first argument is the kind of problem, one of {', '.join(PROBLEMS)}; not {kind!r}")
    return PROBLEMS[kind]
