"""Opens a backbone with its head, if it has one: from a run folder or from a published model."""

from os import PathLike as FileName
from typing import Any

import jax

from tfm.errors import UserError
from tfm.models.heads import HEAD
from tfm.runtime.hardware import Precision
from tfm.runtime.paths import PathLike
from tfm.tasks import backbones
from tfm.tasks.finetune.classify import Classification
from tfm.tasks.finetune.kinds import PROBLEMS
from tfm.tasks.finetune.predictor import Predictor
from tfm.tasks.finetune.qa import Answering
from tfm.tasks.finetune.regress import Regression
from tfm.tasks.finetune.tag import Tagging
from tfm.tasks.finetune.task import make_network
from tfm.tasks.parts import Parts
from tfm.tasks.pretrained import Pretrained
from tfm.training.run import Checkpoint, Run

Model = PathLike | Pretrained


def open_model(
    model: Model, parts: Parts, checkpoint: Checkpoint = "best", dtype: Precision | None = None
) -> Pretrained:
    """Any backbone, with its head if it has one."""
    if isinstance(model, Pretrained):
        return model
    if not isinstance(model, str | FileName):
        raise UserError(
            f"the model must be a folder, a name on the Hub or a loaded model, not a {type(model).__name__}"
        )
    run = Run(model)
    if run.exists():
        if run.settings()["task"] in PROBLEMS:
            return open_finetuned(run, parts, checkpoint, dtype)
        return backbones.open_run(run, parts, checkpoint, dtype)
    backbone, head = backbones.open_published(model, parts, dtype)
    if not head:
        return backbone
    kinds = {"text": Classification if "labels" in head.metadata else Regression, "token": Tagging, "span": Answering}
    kind: Any = kinds[head.kind]
    backbone.params["params"][HEAD] = jax.device_put(head.params)
    return Predictor(
        backbone, kind(head.metadata, kind.Options().updated(head.options), backbone.tokenizer, backbone._length)
    )


def open_finetuned(
    run: Run, parts: Parts, checkpoint: Checkpoint = "best", dtype: Precision | None = None
) -> Predictor:
    settings, backbone = run.settings(), backbones.without_weights(run, parts, dtype)
    kind = PROBLEMS[settings["task"]]
    problem = kind(settings["facts"], kind.Options().updated(settings["options"]), backbone.tokenizer, backbone._length)
    backbone.params = jax.device_put(run.params(make_network(backbone.module, problem).init, checkpoint))
    return Predictor(backbone, problem)
