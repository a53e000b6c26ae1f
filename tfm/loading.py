"""The one way to open a model: from a run folder, Hugging Face's layout, the Hub or a file of word vectors.

It stands apart from `api.py`, and imports a kind's code where it is needed, so that a translator starts quickly.
"""

from os import PathLike as FileName
from typing import Any

from tfm.errors import UserError
from tfm.families import BACKBONES, BY_TASK, Family, resolve
from tfm.inference.model import Model
from tfm.layers.attention import Attend
from tfm.layers.block import Block
from tfm.models.heads import HEAD
from tfm.runs.folder import Checkpoint, Run, as_checkpoint
from tfm.runs.overrides import Overrides, as_overrides
from tfm.runs.own_parts import require_overrides
from tfm.runs.saved import read_saved
from tfm.runs.stored_fields import PRETRAINING_OPTIONS
from tfm.runtime.devices import Params
from tfm.runtime.hardware import Precision, default_precision
from tfm.runtime.paths import PathLike, as_path, files_in, for_users, is_remote, on_disk


def load(
    model: PathLike,
    *,
    checkpoint: Checkpoint = "best",
    revision: str | None = None,
    dtype: Precision | None = None,
    attend: Attend | None = None,
    block: type[Block] | None = None,
) -> Any:
    """A `Translator` or a `Pretrained`: from a run folder, Hugging Face's layout, the Hub or a file of word vectors.

    A run that was trained with its own `attend` or `block` needs them again. Any other model may be given them, and
    the parameters that they add start fresh.
    """
    overrides = as_overrides(attend, block)
    return open_model(model, checkpoint, dtype, overrides, revision)._with_overrides(overrides)


def open_model(
    model: PathLike, checkpoint: Checkpoint, dtype: Precision | None, overrides: Overrides, revision: str | None
) -> Model:
    """As it was stored: with those of the `overrides` that it was trained with."""
    checkpoint = as_checkpoint(checkpoint)
    if dtype not in (None, "float32", "bfloat16"):
        raise UserError(f"dtype must be float32 or bfloat16, not {dtype!r}")
    if not isinstance(model, str | FileName):
        raise UserError(f"the model must be a folder, a file or a name on the Hub, not a {type(model).__name__}")
    dtype = dtype or default_precision(training=False)
    run = Run(model)
    if isinstance(checkpoint, int) and (not run.exists() or run.settings().get("saved")):
        raise UserError(f"{model} is not the folder of a training run, so it has no checkpoint of step {checkpoint}")
    if revision is not None and as_path(model).exists():
        raise UserError(f"revision picks from a model on the Hub, and {model} is on this machine; leave it out")
    if run.exists():
        return _from_run(run, overrides, checkpoint, dtype)
    if as_path(model).exists() and not as_path(model).is_dir():
        return resolve(BACKBONES["word2vec"].model)._from_file(model)
    return _published(model, revision, dtype)


def load_backbone(model: Any) -> Any:
    """A pretrained model, with its head if it has one."""
    loaded = model if isinstance(model, Model) else load(model)
    if not hasattr(loaded, "_backbone"):
        raise UserError(f"{loaded.folder} holds {loaded._noun}, and this command needs a pretrained model")
    return loaded


def require_known(run: Run) -> Family:
    """Refuses a run of a later release. Gives its family, or if it is fine-tuned that of its backbone."""
    settings = run.settings()
    options: tuple[str, ...] = PRETRAINING_OPTIONS
    family = BY_TASK.get(settings.get("backbone") or settings["task"])
    if "backbone" in settings:
        from tfm.tasks.problems import PROBLEMS

        problem = PROBLEMS.get(settings["task"])
        options = tuple(problem.Options.names()) if problem else ()
    if not family or not options:
        raise UserError(f"{run.folder} holds a {settings['task']} run, which this tfm does not know; upgrade tfm")
    run.require_known(resolve(family.config).names(), options)
    return family


def _from_run(run: Run, overrides: Overrides, checkpoint: Checkpoint, dtype: Precision) -> Model:
    settings = run.settings()
    if settings["task"] == "fit":
        raise UserError(f"{run.folder} holds the parameters of tfm.fit, and no model; the same call gives them again")
    family = require_known(run)
    overrides = {kind: part for kind, part in overrides.items() if kind in settings["parts"]}
    require_overrides(run.folder, settings["parts"], overrides)
    kind = resolve(family.model)
    module = resolve(family.module)(resolve(family.config)(**settings["model"]), dtype, **overrides)
    tokenizer = run.tokenizer(resolve(family.tokenizer))
    limits = kind._stored_limits(run)

    def with_params(params: Params) -> Any:
        return kind(
            module, params, tokenizer, limits, for_users(run.folder), settings["preset"], **kind._stored_extras(run)
        )

    saved = read_saved(run) if settings.get("saved") else None
    if "backbone" not in settings:
        return with_params(saved or kind._stored_params(module, run, checkpoint))

    from tfm.inference.network import make_network
    from tfm.tasks.problems import PROBLEMS

    problem = PROBLEMS[settings["task"]].with_options(settings["facts"], settings["options"], tokenizer, limits)
    params = (saved or run.params(make_network(module, problem).init, checkpoint))["params"]
    head = params.pop(HEAD, {})
    return _with_head(with_params({"params": params}), problem, head)


def _published(name: PathLike, revision: str | None, dtype: Precision) -> Model:
    from tfm.interop.huggingface import hub
    from tfm.interop.huggingface.folders import read_published, require_supported
    from tfm.tasks.problems import problem_of

    folder = hub.find(name, revision, check=require_supported)
    with on_disk(folder, hub.needed(files_in(folder)) if is_remote(folder) else None) as local:
        found = read_published(local)
    family, head = BY_TASK[found.task], found.head
    kind, module = resolve(family.model), resolve(family.module)(found.config, dtype)
    model = kind(module, found.params, found.tokenizer, kind._published_limits(found), for_users(folder), "published")
    if not head:
        return model
    problem = problem_of(head).with_options(head.metadata, head.options, found.tokenizer, found.length)
    return _with_head(model, problem, head.params)


def _with_head(backbone: Any, problem: Any, head: Params) -> Model:
    from tfm.tasks.embed.model import SentenceEncoder
    from tfm.tasks.finetune.model import Predictor

    return (SentenceEncoder if problem.head == "vector" else Predictor)(backbone, problem, head)
