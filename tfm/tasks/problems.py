"""The kinds of fine-tuning."""

from tfm.errors import UserError
from tfm.interop.huggingface.heads import PublishedHead
from tfm.tasks.choose.problem import Choosing
from tfm.tasks.classify.problem import Classification
from tfm.tasks.embed.problem import Retrieval
from tfm.tasks.finetune.problem import Problem
from tfm.tasks.qa.problem import Answering
from tfm.tasks.regress.problem import Regression
from tfm.tasks.tag.problem import Tagging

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
