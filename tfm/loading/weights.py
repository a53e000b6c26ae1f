"""Opens a model for JAX to run: from a run folder, Hugging Face's layout, the Hub or a file of word vectors."""

from dataclasses import replace
from functools import partial
from os import PathLike as FileName
from typing import Any

from tfm.catalogue import BACKBONES, BY_TASK, FIT, imported, problem_named, schema_of
from tfm.errors import UserError
from tfm.inference.exports import is_export
from tfm.inference.headed import Headed, head_of, with_head
from tfm.inference.model import Model, Provenance
from tfm.layers.config import TransformerConfig
from tfm.runs.folder import Checkpoint, Run, as_checkpoint, read_saved
from tfm.runs.own_parts import Overrides, overrides_of, require_overrides
from tfm.runs.parameters import completed, require_finite
from tfm.runs.spec import RunSpec
from tfm.runtime.console import say
from tfm.runtime.devices import Params
from tfm.runtime.hardware import Precision, default_precision
from tfm.runtime.paths import PathLike, as_path, files_in, for_users, is_remote, on_disk


def open_model(
    model: PathLike, checkpoint: Checkpoint, dtype: Precision | None, overrides: Overrides, revision: str | None
) -> Model:
    """As it was stored: with those of the `overrides` that it was trained with."""
    checkpoint = as_checkpoint(checkpoint)
    if dtype not in (None, "float32", "bfloat16"):
        raise UserError(f"dtype must be float32 or bfloat16, not {dtype!r}")
    if not isinstance(model, str | FileName):
        raise UserError(f"the model must be a folder, a file or a name on the Hub, not a {type(model).__name__}")
    if is_export(model):
        raise UserError(f"{model} is an export, which cannot be trained; give the model that it came from")
    dtype = dtype or default_precision(training=False)
    run = Run(model)
    if isinstance(checkpoint, int) and (not run.exists() or run.is_saved_model()):
        raise UserError(f"{model} is not the folder of a training run, so it has no checkpoint of step {checkpoint}")
    if revision is not None and as_path(model).exists():
        raise UserError(f"revision picks from a model on the Hub, and {model} is on this machine; leave it out")
    if run.exists():
        return _from_run(run, overrides, checkpoint, dtype)
    if as_path(model).exists() and not as_path(model).is_dir():
        return imported(BACKBONES["word2vec"].model).from_file(model)
    return _published(model, revision, dtype)


def with_overrides(model: Model, overrides: Overrides) -> Model:
    """The parameters that they add start fresh."""
    new = {kind: part for kind, part in overrides.items() if kind not in overrides_of(model.module)}
    if not new:
        return model
    if not isinstance(model.module.config, TransformerConfig):
        raise UserError(f"{model.folder} holds {model.noun}, which has no blocks; leave out attend and block")
    say(f"{model.folder} was trained with the stock {' and '.join(new)}, and now runs with yours")
    module = model.module.clone(**new)

    def init(key: Any) -> Params:
        return {"params": model.params["params"] | model.draw_params(module, key)["params"]}

    params, _ = completed(model.params, init)
    return model.with_network(replace(model.network.in_jax("take your parts"), module=module, params=params))


def _from_run(run: Run, overrides: Overrides, checkpoint: Checkpoint, dtype: Precision) -> Model:
    spec = run.spec(schema_of)
    if spec.task == FIT:
        raise UserError(f"{run.folder} holds the parameters of tfm.fit, and no model; the same call gives them again")
    overrides = {kind: part for kind, part in overrides.items() if kind in spec.parts}
    require_overrides(run.folder, spec.parts, overrides)

    entry = BY_TASK[spec.backbone or spec.task]
    kind = imported(entry.model)
    module = imported(entry.module)(spec.model, dtype, **overrides)
    tokenizer = run.tokenizer(imported(entry.tokenizer), spec)
    problem = spec.backbone and problem_named(spec.task).of(
        dict(spec.facts), spec.options, tokenizer, spec.limits.length
    )
    if not isinstance(spec, RunSpec):
        params = read_saved(run)
    elif problem:
        params = run.params(spec, checkpoint, Headed.of(module, problem.head_shape).init)
    else:
        params = kind.read_params(module, spec, partial(run.params, spec, checkpoint))

    provenance = Provenance(for_users(run.folder), spec.preset, spec.options, run.step_read)
    model = kind.assemble(tokenizer, module, with_head(params, {}), spec.limits, provenance)
    return _with_problem(model, problem, head_of(params)) if problem else model


def _published(name: PathLike, revision: str | None, dtype: Precision) -> Model:
    from tfm.interop.huggingface import hub
    from tfm.interop.huggingface.folders import read_published, require_supported

    folder = hub.find(name, revision, check=require_supported)
    with on_disk(folder, hub.needed(files_in(folder)) if is_remote(folder) else None) as local:
        found = read_published(local)
    entry, head = BY_TASK[found.task], found.head
    module = imported(entry.module)(found.config, dtype)
    limits = imported(entry.limits).of_published(found.length, found.prefix)
    provenance = Provenance(for_users(folder), "published")
    model = imported(entry.model).assemble(found.tokenizer, module, found.params, limits, provenance)
    if not head:
        return model

    of_texts = "classify" if "labels" in head.metadata else "rerank" if "ranks" in head.metadata else "regress"
    kind = problem_named({"text": of_texts, "token": "tag", "span": "qa", "vector": "embed"}[head.kind])
    problem = kind.of(head.metadata, kind.Options.from_stored(head.options), found.tokenizer, found.length)
    return _with_problem(model, problem, head.params)


def _with_problem(backbone: Any, problem: Any, head: Params) -> Model:
    from tfm.tasks.finetune.model import predictor_of

    require_finite(with_head({"params": {}}, head), backbone.folder)
    return predictor_of(backbone, problem, head)
