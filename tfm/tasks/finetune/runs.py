"""Makes a fine-tuning run folder."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import jax

from tfm.data.datasets.windows import WindowRows
from tfm.data.readers.examples import Columns, Example, digest_examples, hold_out
from tfm.errors import UserError
from tfm.kernels.choice import for_inference
from tfm.layers.attention import Attend
from tfm.layers.block import Block
from tfm.models.heads import HEAD
from tfm.runtime.console import counted, say, warn
from tfm.runtime.paths import PathLike
from tfm.tasks import backbones
from tfm.tasks.finetune import presets
from tfm.tasks.finetune.kinds import problem_named
from tfm.tasks.finetune.predictor import Predictor
from tfm.tasks.finetune.problem import Data, Problem
from tfm.tasks.finetune.regress import Regression
from tfm.tasks.finetune.task import Encoded, FinetuningTask, make_network
from tfm.tasks.jobs import Job, Preset, Request, Setup
from tfm.tasks.launch import launch
from tfm.tasks.opening import Model, open_finetuned, open_model
from tfm.tasks.parts import own_parts
from tfm.tasks.pretrained import Pretrained
from tfm.training.step import batch_rows
from tfm.training.task import Params


def finetune(
    kind: Literal["classify", "regress", "tag", "qa", "choose"],
    model: Model,
    train: Data,
    valid: Data | None = None,
    *,
    text_columns: Sequence[int | str] | None = None,
    label_column: int | str | None = None,
    header: bool | None = None,
    out: PathLike | None = None,
    preset: str | None = None,
    cache: PathLike | None = None,
    attend: Attend | None = None,
    block: type[Block] | None = None,
    **options: Any,
) -> Predictor:
    """Fine-tunes `model`, and returns it with its best weights. The arguments are the flags of `tfm finetune`.

    `train` and `valid` may also be tuples: (text, label), (text, text, label), (words, tags), (question, context,
    answer) or (context, choice, choice, ..., label). `out`, `attend` and `block` work as in `tfm.train`.
    """
    started = time.monotonic()
    parts = (model._parts if isinstance(model, Pretrained) else {}) | own_parts(attend, block)
    request = Request(out, preset, None, None, cache, options, parts)
    columns = Columns.of(text_columns, label_column, header)
    return open_finetuned(launch(partial(prepare, kind, model, train, valid, columns), request, started), parts)


def prepare(
    name: str, model: Model, train: Data, valid: Data | None, columns: Columns, request: Request
) -> Job[FinetuningTask]:
    kind, given = problem_named(name), dict(request.options)
    examples, metadata = kind.read_training(train, columns)
    start = open_model(model, request.parts)._for_finetuning()
    given = _defaults(start, kind, given) | given
    config, options = start.module.config, kind.Options().updated(given)
    problem = kind(metadata, options, start.tokenizer, start._length)
    if options.freeze and options.from_scratch:
        raise UserError("--freeze and --from-scratch would leave random weights untrained; give one of them")
    if options.lm_weight and (options.freeze or not hasattr(start.module, "features_and_loss")):
        raise UserError("--lm-weight needs a GPT that is not frozen; leave it out")
    if kind.head == "span" and not config.layers:
        raise UserError(
            "word vectors have no context, so an answer could not depend on its question; use another model"
        )

    recipes = {
        size: Preset(config, recipe.updated({"best_metric": problem.metrics[0]}), options)
        for size, recipe in presets.RECIPES.items()
    }
    preset = request.preset or presets.preset_for(start.params, config.vocab_size * config.width)
    request = request._replace(preset=preset, options={"dropout": presets.DROPOUT} | given)
    setup = Setup(name, request, recipes, ("loss", *problem.metrics), start, continues=False)

    examples, valid_examples = split(problem, examples, valid, columns)
    windows = [window for reading in problem.encode(examples) for window in reading.windows]
    encoded = Encoded.of(valid_examples, problem.encode(valid_examples))
    if not windows or not encoded.rows:
        raise UserError(f"there is no text in {(valid_examples if windows else examples)[0].source}")
    rows = WindowRows(windows, setup.cache)
    _report(examples, rows, start.tokenizer.unknown_id)

    tokens = rows.row_tokens * max(1, round(options.batch_size * len(rows) / len(windows)))
    sizes: dict[str, Any] = {"batch_tokens": tokens, "dtype": setup.training.dtype} | given
    steps_per_epoch = len(rows) / batch_rows(rows, sizes["batch_tokens"])
    setup.training = presets.fitted(
        recipes[preset].training, steps_per_epoch, sizes, options.freeze, kind.head == "token"
    )
    settings = setup.settings(start.tokenizer, digest_examples(examples), digest_examples(valid_examples))
    settings |= {"backbone": backbones.name_of(start), "facts": metadata, "limits": {"length": start._length}}

    network = make_network(start.module.clone(**setup.module_arguments(rows.row_tokens)), problem, options.freeze)
    scorer = make_network(
        for_inference(start.module.clone(config=setup.model, **request.parts), setup.target, start._length), problem
    )
    task = FinetuningTask(problem, network, scorer, rows, encoded)
    params = None if options.from_scratch else _first_params(start, task, setup.training.seed)
    return Job(setup, task, settings, params, start.tokenizer.save)


def _defaults(start: Pretrained, kind: type[Problem], given: dict[str, Any]) -> dict[str, Any]:
    """Those of the backbone's own options that suit this problem and the given flags."""
    suits = {
        "freeze": not given.get("from_scratch"),
        "lm_weight": not given.get("freeze"),
        "both_orders": kind is Regression,  # a class, such as entailment, may depend on the order
    }
    return {name: value for name, value in start._kind._finetuning.items() if suits[name]}


def split(
    problem: Problem, examples: list[Example], valid: Data | None, columns: Columns
) -> tuple[list[Example], list[Example]]:
    """The examples to train on and to validate on."""
    if valid is None:
        examples, held = hold_out(examples, problem.options.valid_size, problem.group, problem.classes)
        say(f"held out {counted(len(held), 'example')} to validate on; --valid gives others")
        return examples, held
    held, seen = problem.read(valid, columns), {example.texts for example in examples}
    if 2 * (shared := sum(example.texts in seen for example in held)) > len(held):
        warn(f"{shared:,} of the {len(held):,} validation examples are also trained on, so scores will be too good")
    return examples, held


def _report(examples: list[Example], rows: WindowRows, unknown_id: Any) -> None:
    unknown = (
        sum(segment.ids[1:-1].count(unknown_id) for window in rows.windows for segment in window.segments) / rows.tokens
    )
    windows = f" in {len(rows.windows):,} windows" * (len(rows.windows) != len(examples))
    say(f"training: {counted(len(examples), 'example')}{windows}, {rows.tokens:,} tokens, {unknown:.2%} unknown")
    if unknown > 0.05:
        warn("the model's vocabulary does not suit this text; start from a model of its language")


def _first_params(start: Pretrained, task: FinetuningTask, seed: int) -> Params:
    """The backbone's weights, and a head: the one that it has for these labels, or else a fresh one."""
    given, problem, network = start.params["params"], task.problem, task.network
    body = jax.eval_shape(network.backbone.init_body, jax.random.key(0))["params"]
    if (
        isinstance(start, Predictor)
        and start.task == problem.name != "regress"
        and start.labels == problem.metadata.get("labels", [])
    ):
        say("the model has a head for these labels already, so training goes on from it")
        head = given[HEAD]
    else:
        head = jax.jit(network.init_head)(jax.random.key(seed))
        head["output"]["bias"] = problem.first_bias(task.train.windows)
        if network.head.activation == "tanh" and "pooler" in given:
            head["hidden"] = given["pooler"]
    return {"params": {name: given[name] for name in body} | {HEAD: head}}
