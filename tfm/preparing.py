"""From the data and the flags of a training call to its job. The commands and the functions in `api.py` share this."""

from collections.abc import Iterable
from typing import Any

from tfm.config import flag
from tfm.data.readers.examples import Columns
from tfm.data.readers.sources import PairSources, TextSources
from tfm.errors import UserError
from tfm.families import BACKBONES, TRANSLATOR, Family, family_of, resolve
from tfm.inference.model import Model
from tfm.layers.config import TransformerConfig
from tfm.loading import load_backbone, open_model, require_known
from tfm.runs.jobs import Job
from tfm.runs.request import Request
from tfm.runtime.cluster import ClusterConfig
from tfm.runtime.paths import PathLike
from tfm.training.config import TrainingConfig

Data = PathLike | Iterable[Any]


def prepare(family: Family, data: PairSources | TextSources, request: Request) -> Job:
    training, validation = data.open()
    request = request._replace(corpora=getattr(training, "names", [str(training)]), data=data.flags())
    if request.init is not None:
        request = request._replace(start=_start(family, request))
    elif request.checkpoint is not None:
        raise UserError("--checkpoint picks from the model to start from; give --init too")
    return resolve(family.prepare)(training, validation, request)


def prepare_pretraining(kind: str, data: TextSources, classic: bool, request: Request) -> Job:
    family = _backbone(kind)
    given = [*request.options] if request.weights is None else [*request.options, "weights"]
    unused = [option for option in given if option in family.unused]
    if classic and request.preset == "modern":
        raise UserError("--classic and --preset modern are two architectures; give one of them")
    if classic and family.classic:
        request = request._replace(options={**resolve(family.classic), **request.options})
    elif classic:
        unused.append("classic")
    if unused:
        raise UserError(f"{flag(unused[0])} does not apply to {kind}")
    return prepare(family, data, request)


def prepare_finetuning(
    kind: str, model: PathLike | Model, train: Data, valid: Data | None, columns: Columns, request: Request
) -> Job:
    from tfm.tasks.finetune.prepare import prepare  # slow to import

    start = load_backbone(_opened(model, request))
    if request.run.earlier_settings():  # its facts are used before its `Setup` is made
        request.run.require_task(kind)
        require_known(request.run)
    basis = request.repeated.settings if request.repeated else request.run.earlier_settings()
    if basis and columns.ignored is None:
        columns = columns._replace(ignored=basis.get("facts", {}).get("ignored"))
    request = request._replace(data={"train": train, "valid": valid, **columns.flags()})
    family = family_of(start._backbone)
    return prepare(kind, family.task, family.finetuning, train, valid, columns, request._replace(start=start))


def _opened(model: PathLike | Model, request: Request) -> Model:
    """With only the overrides that it was trained with. The run draws what the others add, by its seed."""
    if isinstance(model, Model):
        if request.checkpoint is not None:
            raise UserError("checkpoint picks from a run folder, and this model is loaded; give it to tfm.load")
        return model
    start = request.repeated and request.repeated.settings.get("origin", {}).get("start")
    revision = start["revision"] if start else None
    return open_model(model, request.checkpoint or "best", None, request.overrides, revision)


def task_and_configs(kind: str | None, finetuning: bool) -> tuple[str, list[Any]]:
    """The name that a run of this kind has, and the configs whose fields are its options."""
    if finetuning:
        from tfm.tasks.problems import problem_named  # slow to import

        return str(kind), [TransformerConfig, TrainingConfig, problem_named(str(kind)).Options, ClusterConfig]
    family = TRANSLATOR if kind is None else _backbone(kind)
    return family.task, [*resolve(family.presets)["tiny"], ClusterConfig]


def _backbone(kind: str) -> Family:
    if kind not in BACKBONES:
        raise UserError(f"the first argument is the kind of model, one of {', '.join(BACKBONES)}; not {kind!r}")
    return BACKBONES[kind]


def _start(family: Family, request: Request) -> Model:
    """The model that --init names, without any fine-tuned head."""
    model = _opened(request.init or "", request)
    wanted = resolve(family.model)
    backbone = getattr(model, "_backbone", model)
    if not isinstance(backbone, wanted):
        raise UserError(f"--init {request.init} holds {model._noun}, and this command trains {wanted._noun}")
    if backbone is model:
        return model
    # A fine-tuned model's preset names a recipe of fine-tuning, so it goes on as a published one does.
    preset = "published" if family.published else "tiny"
    return wanted(backbone.module, backbone.params, backbone.tokenizer, backbone._limits, backbone.folder, preset)
