"""The kinds of fine-tuning."""

from tfm.errors import UserError
from tfm.inference.problems.choose import Choosing
from tfm.inference.problems.classify import Classification
from tfm.inference.problems.embed import Retrieval
from tfm.inference.problems.problem import Problem
from tfm.inference.problems.qa import Answering
from tfm.inference.problems.regress import Regression
from tfm.inference.problems.tag import Tagging
from tfm.interop.heads import PublishedHead

PROBLEMS: dict[str, type[Problem]] = {
    kind.name: kind for kind in (Classification, Regression, Tagging, Answering, Choosing, Retrieval)
}


def problem_named(kind: str) -> type[Problem]:
    if kind not in PROBLEMS:
        raise UserError(f"the first argument is the kind of problem, one of {', '.join(PROBLEMS)}; not {kind!r}")
    return PROBLEMS[kind]


def problem_of(head: PublishedHead) -> type[Problem]:
    if head.kind == "text":
        return Classification if "labels" in head.metadata else Regression
    return PROBLEMS[{"token": "tag", "span": "qa", "vector": "embed"}[head.kind]]
