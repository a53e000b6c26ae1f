"""The model that --init names."""

from typing import TypeVar

from tfm.errors import UserError
from tfm.models.heads import HEAD
from tfm.tasks.jobs import Request
from tfm.tasks.opening import open_model
from tfm.tasks.pretrained import Pretrained

Kind = TypeVar("Kind", bound=Pretrained)


def open_start(request: Request, kind: type[Kind]) -> Kind | None:
    """Without any fine-tuned head."""
    if request.init is None:
        return None
    model = open_model(request.init, request.parts)
    if model._kind is not kind:
        raise UserError(f"--init {request.init} holds {model._kind._noun}, and this command trains {kind._noun}")
    params = {"params": {name: part for name, part in model.params["params"].items() if name != HEAD}}
    preset = (HEAD in model.params["params"] and kind._preset_after_finetuning) or model._preset
    return kind(model.module, params, model.tokenizer, model._length, model.folder, preset)
