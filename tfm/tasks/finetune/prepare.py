"""From labelled examples and a pretrained model to a job."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

from tfm.data.datasets.windows import WindowRows
from tfm.data.readers.examples import Columns, Example, digest_examples
from tfm.data.tokenizers.protocol import Segment
from tfm.errors import UserError
from tfm.inference.headed import Headed
from tfm.inference.lines import lines_of
from tfm.models.bert import Bert
from tfm.models.heads import TABLE
from tfm.runs.jobs import Job
from tfm.runs.resolver import Resolver
from tfm.runs.spec import Inputs
from tfm.runtime.console import counted, say, warn
from tfm.tasks.finetune import presets
from tfm.tasks.finetune.contrasting import FEWEST_A_CLASS, MOST_CLASSES, contrasted
from tfm.tasks.finetune.first_weights import first_params, has_suitable_head, may_take_mean
from tfm.tasks.finetune.head_start import MOST_LABELS, TextTask
from tfm.tasks.finetune.matching import MatchProblem
from tfm.tasks.finetune.model import Predictor
from tfm.tasks.finetune.negatives import with_negatives
from tfm.tasks.finetune.problem import Metadata, Problem, Reading, windows_of
from tfm.tasks.finetune.recipe import recipe_for
from tfm.tasks.finetune.sources import can_spare_enough, split
from tfm.tasks.finetune.task import FinetuningTask
from tfm.tasks.finetune.texts import TextProblem
from tfm.training.config import BUDGETS
from tfm.training.trainable import is_chosen


def prepare(resolver: Resolver, kind: type[Problem], backbone_defaults: Mapping[str, Any]) -> Job[FinetuningTask]:
    start, resumed, command = resolver.start, resolver.resumed, resolver.command
    defaults = presets.DEFAULTS | _defaults(backbone_defaults, kind, resolver.given)
    options = resolver.options(kind.Options().updated(defaults))
    limits = resumed.limits if resumed else start.network.limits

    columns = _columns(resolver)
    examples, metadata = kind.training_examples(resolver.data.train, columns, options)
    metadata = kind.going_on_from(metadata, start.problem if isinstance(start, Predictor) else None)
    metadata, probes = (
        _with_pooling(resolver, metadata, options) if issubclass(kind, TextProblem) else (metadata, False)
    )
    problem = kind.of(metadata, options, start.tokenizer, limits.length)
    _refuse_misfits(problem, start.module, resolver.given)

    is_probe_alone = probes and _is_probe_alone(resolver, problem, examples)
    valid: list[Example] = []
    if not is_probe_alone or resolver.data.valid is not None:
        held_out_before = resumed.inputs.validation if resumed else None
        examples, valid = split(problem, examples, resolver.data.valid, columns, held_out_before)
    inputs = Inputs(digest_examples(examples) + metadata.get("corpus", ""), digest_examples(valid))
    if isinstance(problem, MatchProblem):
        examples, valid = with_negatives(resolver, problem, examples, valid)
    readings = problem.readings(examples, lines_of(examples))
    valid_readings = problem.readings(valid, lines_of(valid))
    windows, valid_windows = windows_of(readings), windows_of(valid_readings)
    if not windows or (valid and not valid_windows):
        raise UserError(f"there is no text in {(valid if windows else examples)[0].source}")
    rows = WindowRows(windows, resolver.cache)
    _report(examples, readings, rows, start.tokenizer.unknown_id)

    if is_probe_alone and _gains_from_contrast(resolver, problem, examples):
        defaults = defaults | {"contrast": True}
    defaults = defaults | {"best_metric": problem.metrics[0]}
    metrics = "loss", *problem.metrics
    recipe = recipe_for(resolver, problem, problem.pace, defaults, rows, inputs, metrics, is_probe_alone)
    spec = resolver.spec(
        recipe, inputs, start.tokenizer, limits=lambda: limits, facts=metadata, backbone=start.trained_by
    )

    module, kernels = resolver.module(type(start.module), spec, rows.row_tokens)
    make_task: Any = FinetuningTask
    if isinstance(problem, TextProblem):
        target = resolver.target.first if resolver.target.of_cores else resolver.target
        contrast = partial(contrasted, training=spec.training, target=target) if spec.options.contrast else None
        make_task = partial(TextTask, probes=probes, holds_out=resolver.data.valid is None, contrast=contrast)
    task = make_task(
        problem=problem,
        model=Headed.of(module, problem.head_shape),
        plain=start.module.clone(config=spec.model, **command.overrides),
        train=rows,
        valid=WindowRows(valid_windows) if valid else None,
        examples=examples,
        readings=readings,
        valid_examples=valid,
        valid_readings=valid_readings,
        whole_table=bool(command.hooks.optimizer) or not is_chosen("/".join(TABLE), spec.training.trainable),
        adversarial=spec.options.adversarial,
    )
    params = None if options.from_scratch else first_params(start, spec, task, examples, resumes=bool(resumed))
    rate = f"the rate is {spec.training.learning_rate:g} at its peak, with the preset {spec.preset}"
    if task.adversarial:
        rate += f" and --adversarial {task.adversarial:g}"
    return Job(spec, task, params, start.tokenizer.save, kernels, remarks=[rate])


def _columns(resolver: Resolver) -> Columns:
    """A run that goes on, or is repeated, ignores the labels that it ignored before."""
    columns, earlier, resumed = resolver.data.columns, resolver.earlier, resolver.resumed
    if earlier and columns.ignored is None:
        columns = columns._replace(ignored=earlier.facts.get("ignored"))
    return columns._replace(known=resumed.facts.get("labels", ())) if resumed else columns


def _with_pooling(resolver: Resolver, metadata: Metadata, options: Any) -> tuple[Metadata, bool]:
    """With what the head reads; and whether it starts as a probe, as one that is new does."""
    start, earlier = resolver.start, resolver.earlier
    has_choice = may_take_mean(start.module)
    if options.pooling and not has_choice:
        raise UserError("--pooling does not apply to this model, whose head reads a text in its own way; leave it out")
    has_head = isinstance(start, Predictor) and has_suitable_head(start.problem, "text", metadata)
    own = start.problem.metadata.get("pooling", "cls") if has_head else None
    before = earlier.facts.get("pooling", "cls") if earlier else None
    usual = "mean" if metadata["texts"] == 1 else "cls"  # the mean of a pair hides how its texts compare
    pooling = (options.pooling or before or own or usual) if has_choice else "cls"
    is_new = pooling != own and not options.from_scratch
    probes = options.probe and is_new and len(metadata.get("labels", ())) <= MOST_LABELS
    return metadata | ({"pooling": pooling} if pooling == "mean" else {}), probes


def _is_probe_alone(resolver: Resolver, problem: Problem, examples: list[Example]) -> bool:
    """Without enough examples to validate on, nothing could show that training beats the probe."""
    if budget := {name: resolver.given[name] for name in BUDGETS if resolver.given.get(name) is not None}:
        if budget != {"steps": 0} and resolver.resumed and resolver.resumed.training.steps == 0:
            raise UserError(f"{resolver.run.folder} holds a probe, which took no steps to go on from; give a new --out")
        return budget == {"steps": 0}
    if resolver.basis:
        return resolver.basis.training.steps == 0
    if resolver.data.valid is not None or can_spare_enough(problem, examples):
        return False
    say("there are too few examples to hold enough out, so the result is a probe; --epochs trains the whole model")
    return True


def _gains_from_contrast(resolver: Resolver, problem: Problem, examples: list[Example]) -> bool:
    """A sentence embedder does, for a few classes of single texts, unless the user has said what is to learn."""
    is_embedder = isinstance(resolver.start, Predictor) and resolver.start.problem.head == "vector"
    has_classes = problem.name == "classify" and "multi_label" not in problem.metadata
    is_said = any(resolver.given.get(name) is not None for name in ("steps", "freeze", "trainable"))
    if not is_embedder or not has_classes or is_said or problem.metadata.get("pooling") != "mean":
        return False
    counts = Counter(example.label for example in examples).values()
    return problem.metadata["texts"] == 1 and len(counts) <= MOST_CLASSES and min(counts) >= FEWEST_A_CLASS


def _refuse_misfits(problem: Problem, module: Any, given: Mapping[str, Any]) -> None:
    options = problem.options
    if options.freeze and options.from_scratch:
        raise UserError("--freeze and --from-scratch would leave random weights untrained; give one of them")
    if options.freeze and given.get("trainable"):
        raise UserError("--freeze trains the head alone, whatever --trainable picks; give one of them")
    if options.lm_weight and (options.freeze or not hasattr(module, "features_and_loss")):
        raise UserError("--lm-weight needs a GPT that is not frozen; leave it out")
    if options.adversarial and (options.freeze or not isinstance(module, Bert)):
        raise UserError("--adversarial needs a BERT that is not frozen; leave it out")
    if problem.head == "span" and not module.config.layers:
        raise UserError(
            "word vectors have no context, so an answer could not depend on its question; use another model"
        )
    if problem.head == "vector" and not isinstance(module, Bert):
        raise UserError("finetune embed needs a BERT to start from")
    if problem.head == "vector" and options.freeze and not problem.metadata["layers"]:
        raise UserError("--freeze would leave nothing to train, since pooling has no weights; leave it out")
    if problem.head == "vector":
        features = [module.config.width, *(layer[0] for layer in problem.metadata["layers"])][-1]
        if max(options.matryoshka, default=0) > features:
            raise UserError(f"--matryoshka must be at most {features} for this model, not {max(options.matryoshka)}")
    if problem.whole_batch and (given.get("accumulate") or 1) > 1:
        raise UserError(
            "--accumulate would split the batch, whose texts are each other's negatives; "
            "to save memory, give --remat, or a lower --batch-size or --length"
        )


def _defaults(defaults: Mapping[str, Any], kind: type[Problem], given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the backbone's own options that suit this problem and the given flags."""
    suits = {
        "freeze": not given.get("from_scratch") and not given.get("trainable"),
        "lm_weight": not given.get("freeze"),
        "both_orders": kind.name == "regress",  # a class, such as entailment, may depend on the order
    }
    return {name: value for name, value in defaults.items() if suits.get(name, True)}


def _report(examples: list[Example], readings: list[Reading], rows: WindowRows, unknown_id: Any) -> None:
    counts = [
        sum(_count_unknown(segment, unknown_id) for window in reading.windows for segment in window.segments)
        for reading in readings
    ]
    unknown = sum(counts) / rows.tokens
    windows = f" in {len(rows.windows):,} windows" if len(rows.windows) != len(examples) else ""
    say(f"training: {counted(len(examples), 'example')}{windows}, {rows.tokens:,} tokens, {unknown:.2%} unknown")
    if unknown > 0.05:
        first = next(example for example, count in zip(examples, counts, strict=True) if count)
        warn(
            "the model's vocabulary does not suit this text; start from a model of its language. "
            f"The first unknown token is in {first.where()} {first.shown}"
        )


def _count_unknown(segment: Segment, unknown_id: Any) -> int:
    """Word vectors have only the unknown id for their special tokens, which do not count."""
    inner = segment.ids[1:-1]
    separators = [segment.ids[start - 1] for start in segment.starts if 1 < start < len(segment.ids)]
    return inner.count(unknown_id) - separators.count(unknown_id)
