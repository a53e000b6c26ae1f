"""From labelled examples and a pretrained model to a job."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tfm.data.datasets.windows import WindowRows
from tfm.data.readers.examples import Columns, Example, digest_examples, hold_out
from tfm.data.readers.text import text_hash
from tfm.data.tokenizers.protocol import Segment
from tfm.errors import UserError
from tfm.inference.network import Encoded, make_network
from tfm.kernels.choice import for_inference
from tfm.models.bert import Bert
from tfm.models.heads import TABLE
from tfm.runs.folder import Settings
from tfm.runs.jobs import Job
from tfm.runs.request import Preset, Request
from tfm.runs.setup import Setup
from tfm.runtime.console import counted, say, warn
from tfm.tasks.finetune import presets
from tfm.tasks.finetune.first_weights import first_params
from tfm.tasks.finetune.model import Predictor
from tfm.tasks.finetune.problem import Data, Problem, Reading
from tfm.tasks.finetune.task import FinetuningTask
from tfm.tasks.problems import problem_named
from tfm.tasks.regress.problem import Regression
from tfm.training.config import TrainingConfig
from tfm.training.step import steps_per_epoch
from tfm.training.trainable import is_chosen


def prepare(
    name: str,
    backbone: str,
    backbone_defaults: Mapping[str, Any],
    train: Data,
    valid: Data | None,
    columns: Columns,
    request: Request,
) -> Job[FinetuningTask]:
    """`backbone` is the task that pretrained the model to start from."""
    kind = problem_named(name)
    start = request.start._for_finetuning()
    config, given = start.module.config, dict(request.options)
    earlier = request.run.earlier_settings() and request.run.require_task(name)
    if earlier:
        ignored = earlier["facts"].get("ignored") if columns.ignored is None else columns.ignored
        columns = columns._replace(ignored=ignored, known=earlier["facts"].get("labels", ()))
    # With another --preset, a run goes on, or is repeated, under that recipe.
    basis = request.repeated.settings if request.repeated else earlier
    resumed = basis if basis and request.preset in (None, basis["preset"]) else None
    if resumed:
        options = kind.Options.from_stored(resumed["options"]).updated(given)
    else:
        given = {"dropout": presets.DROPOUT} | _defaults(backbone_defaults, kind, given) | given
        options = kind.Options().updated(given)
    length = earlier["limits"]["length"] if earlier else start._length
    examples, metadata = kind.training_examples(train, columns, options)
    metadata = kind.going_on_from(metadata, start._problem if isinstance(start, Predictor) else None)
    problem = kind.of(metadata, options, start.tokenizer, length)
    _refuse_misfits(problem, start.module, given)

    recipes = {
        size: Preset(config, recipe.updated({"best_metric": problem.metrics[0]}), options)
        for size, recipe in presets.RECIPES.items()
    }
    preset = request.preset or (
        resumed["preset"] if resumed else presets.preset_for(start.params, config.vocab_size * config.width)
    )
    request = request._replace(preset=preset, options=given, start=start)
    setup = Setup(name, request, recipes, ("loss", *problem.metrics), continues=False)

    examples, valid_examples = split(problem, examples, valid, columns, earlier)
    readings = problem.encode(examples)
    windows = [window for reading in readings for window in reading.windows]
    encoded = Encoded.of(valid_examples, problem.encode(valid_examples))
    if not windows or not encoded.rows:
        raise UserError(f"there is no text in {(valid_examples if windows else examples)[0].source}")
    rows = WindowRows(windows, setup.cache)
    _report(examples, readings, rows, start.tokenizer.unknown_id)

    digest = digest_examples(examples)
    if resumed:
        setup.training = _resumed_training(setup, resumed, rows, digest)
    else:
        setup.training = _first_training(setup, recipes[preset].training, rows, kind)
    settings = setup.settings(start.tokenizer, digest, digest_examples(valid_examples))
    settings |= {"backbone": backbone, "facts": metadata, "limits": {"length": length}}

    network = make_network(start.module.clone(**setup.module_arguments(rows.row_tokens)), problem, options.freeze)
    plain = start.module.clone(config=setup.model, **request.overrides)
    scorer = make_network(for_inference(plain, setup.target, length), problem)
    whole_table = bool(request.hooks.optimizer) or not is_chosen("/".join(TABLE), setup.training.trainable)
    task = FinetuningTask(problem, network, scorer, rows, encoded, whole_table)
    params = None if options.from_scratch else first_params(setup, task, examples)
    return Job(setup, task, settings, params, start.tokenizer.save)


def _batch_tokens(rows: WindowRows, batch_size: int) -> int:
    """Of the rows that hold so many windows, on average."""
    return rows.row_tokens * max(1, round(batch_size * len(rows) / len(rows.windows)))


def _first_training(setup: Setup, recipe: TrainingConfig, rows: WindowRows, kind: type[Problem]) -> TrainingConfig:
    """The recipe, adapted to the size of the data."""
    options = setup.options
    sizes: dict[str, Any] = {"batch_tokens": _batch_tokens(rows, options.batch_size), "dtype": setup.training.dtype}
    sizes |= setup.request.options
    steps = steps_per_epoch(rows, sizes["batch_tokens"])
    if setup.preset == "tiny" and isinstance(setup.start.module, Bert) and not options.from_scratch:
        is_ours = setup.start._preset == "tiny" and not isinstance(setup.start, Predictor)
        if kind.head == "span":
            recipe = recipe.updated(presets.TINY_ANSWERING)
        elif kind.head == "text" and is_ours and steps <= presets.FEW_STEPS_PER_EPOCH:
            recipe = recipe.updated(presets.OUR_TINY_ON_FEW_TEXTS)
    return presets.adapted_recipe(setup.preset, recipe, steps, sizes, options.freeze, kind.head)


def _resumed_training(setup: Setup, resumed: Settings, rows: WindowRows, digest: str) -> TrainingConfig:
    """That of the run that goes on or is repeated. `digest` is of today's training examples."""
    training, given = setup.training, dict(setup.request.options)
    other_rows = given.keys() & {"batch_size", "length"} or resumed["inputs"]["training data"] != digest
    if other_rows and setup.request.repeated:
        training = training.updated({"batch_tokens": _batch_tokens(rows, setup.options.batch_size)} | given)
    steps = steps_per_epoch(rows, training.batch_tokens)
    return presets.rescheduled(TrainingConfig.from_stored(resumed["training"]), training, steps, given)


def _refuse_misfits(problem: Problem, module: Any, given: Mapping[str, Any]) -> None:
    options = problem.options
    if options.freeze and options.from_scratch:
        raise UserError("--freeze and --from-scratch would leave random weights untrained; give one of them")
    if options.freeze and given.get("trainable"):
        raise UserError("--freeze trains the head alone, whatever --trainable picks; give one of them")
    if options.lm_weight and (options.freeze or not hasattr(module, "features_and_loss")):
        raise UserError("--lm-weight needs a GPT that is not frozen; leave it out")
    if problem.head == "span" and not module.config.layers:
        raise UserError(
            "word vectors have no context, so an answer could not depend on its question; use another model"
        )
    if problem.head == "vector" and not isinstance(module, Bert):
        raise UserError("finetune embed needs a BERT to start from")
    if problem.head == "vector" and options.freeze and not problem.metadata["layers"]:
        raise UserError("--freeze would leave nothing to train, since pooling has no weights; leave it out")
    if problem.whole_batch and (given.get("accumulate") or 1) > 1:
        raise UserError(
            "--accumulate would split the batch, whose texts are each other's negatives; "
            "to save memory, give --remat, or a lower --batch-size or --length"
        )


def _defaults(defaults: Mapping[str, Any], kind: type[Problem], given: dict[str, Any]) -> dict[str, Any]:
    """Those of the backbone's own options that suit this problem and the given flags."""
    suits = {
        "freeze": not given.get("from_scratch") and not given.get("trainable"),
        "lm_weight": not given.get("freeze"),
        "both_orders": kind is Regression,  # a class, such as entailment, may depend on the order
    }
    return {name: value for name, value in defaults.items() if suits.get(name, True)}


def split(
    problem: Problem, examples: list[Example], valid: Data | None, columns: Columns, earlier: Settings | None = None
) -> tuple[list[Example], list[Example]]:
    """The examples to train on and to validate on. A run that resumes keeps those that it had `earlier`."""
    if valid is None:
        parted = partial(hold_out, examples, problem.options.valid_size, problem.group, problem.classes)
        examples, held = parted(partial(_ties, problem))
        if earlier and digest_examples(held) != earlier["inputs"]["validation data"]:
            examples, held = parted()
        say(f"held out {counted(len(held), 'example')} to validate on; --valid gives others")
    else:
        held = problem.examples(valid, columns)
    seen = {text_hash(_content(problem, example)) for example in examples}
    if shared := [example for example in held if text_hash(_content(problem, example)) in seen]:
        warn(
            f"{len(shared):,} of the {len(held):,} validation examples are also trained on, so scores will be too "
            f"good; the first is {shared[0].where()} {shared[0].shown}"
        )
    return examples, held


def _content(problem: Problem, example: Example) -> str:
    """A pair is the same either way round."""
    return "".join(example.texts) if problem.head == "token" else "\0".join(sorted(example.texts, key=text_hash))


def _ties(problem: Problem, example: Example) -> Sequence[str]:
    """Examples that share one of these are held out together: the same pair, or either text of a match."""
    return example.texts[:2] if problem.head == "vector" else [_content(problem, example)]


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
