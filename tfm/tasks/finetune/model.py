"""A backbone with a fine-tuned head."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tfm.config import flag
from tfm.data.datasets.windows import WindowBatch
from tfm.data.readers.examples import Columns, Example
from tfm.data.readers.files import Format, Quoting
from tfm.errors import UserError
from tfm.inference.batching import require_no_nan
from tfm.inference.lines import Lines, as_lines
from tfm.inference.network import Encoded, make_network, with_head
from tfm.inference.predictions import require_writable, write_predictions
from tfm.interop.huggingface.heads import PublishedHead
from tfm.layers.dropout import Seeds
from tfm.models.heads import HEAD
from tfm.runs.folder import Settings
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike
from tfm.tasks.finetune.problem import Data, Prediction, Problem
from tfm.tasks.masked_lm.model import Encoder
from tfm.tasks.pretraining.model import Pretrained
from tfm.tokens import Tokens


class Predictor(Encoder):
    """Made by `tfm.load` and `tfm.finetune`. `.module` is the backbone, and `.params` has the head's under `head`."""

    def __init__(self, backbone: Pretrained, problem: Problem, head: Params) -> None:
        params = with_head(backbone.params, head)
        super().__init__(
            backbone.module, params, backbone.tokenizer, backbone._length, backbone.folder, backbone._preset
        )
        self._noun = backbone._noun
        self._body = backbone
        self._problem = problem

    @property
    def task(self) -> str:
        return self._problem.name

    @property
    def labels(self) -> list[str]:
        return list(self._problem.metadata.get("labels", ()))

    def predict(
        self, lines: Iterable[str | Sequence[str]], *, batch_size: int = 32, **options: Any
    ) -> list[Prediction]:
        """What `tfm predict` gives for each line. A pair may be a tuple, and a sentence to tag a list of words."""
        problem, lines = self._adjusted(options), as_lines(lines)
        examples = [problem.parse(line, lines.place(index)) for index, line in enumerate(lines)]
        self._warn_of_unknown(lines)
        found = self._run(problem, examples, batch_size)
        return [{key: value for key, value in record.items() if not key.startswith("_")} for record in found]

    def evaluate(  # type: ignore[override]
        self,
        data: Data,
        *,
        text_columns: Sequence[int | str] | None = None,
        label_column: int | str | None = None,
        header: bool | None = None,
        ignore_label: Any = None,
        encoding: str | None = None,
        separator: str | None = None,
        quoting: Quoting = "auto",
        batch_size: int = 32,
        predictions: PathLike | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Scores on a labelled file, a list of files, or anything else that `tfm.finetune` takes.

        `predictions` is a file to write, with a line of JSON for each example.
        """
        require_writable(predictions, data)
        problem, format = self._adjusted(options), Format(encoding=encoding, separator=separator, quoting=quoting)
        examples = problem.examples(data, Columns.of(text_columns, label_column, header, ignore_label, format))
        self._warn_of_unknown(Lines((e.texts for e in examples), [e.where() for e in examples]))
        found = self._run(problem, [example._replace(label=None) for example in examples], batch_size)
        write_predictions(predictions, problem.reviews(examples, found))
        return problem.score(examples, found) | {"examples": len(examples)}

    def logits(
        self, params: Params, tokens: Tokens, type_ids: Array | None = None, seeds: Seeds | None = None
    ) -> Float[Array, "batch *length outputs"]:
        """The backbone and the head as a pure function, of rows that each hold one text among its special tokens.

        The outputs are for each row; or for each token, if the model tags words or finds answers. A regression's are in
        the units of its labels.
        """
        if not isinstance(tokens.segment_ids, jax.core.Tracer) and np.max(tokens.segment_ids) > 1:
            raise UserError("logits takes one text in each row, as Tokens.pad lays them out")
        problem, valid = self._problem, jnp.asarray(tokens.segment_ids) > 0
        indices = jnp.broadcast_to(jnp.arange(valid.shape[1]), valid.shape)
        of_texts = problem.head in ("text", "vector")
        if of_texts:
            last = valid.sum(axis=1, keepdims=True) - 1
            indices = jnp.zeros_like(last) if self.tokenizer.reads_ahead else last
        type_ids = jnp.zeros(valid.shape, jnp.int32) if type_ids is None else type_ids
        logits = make_network(self.module, problem).at(params, tokens, type_ids, seeds, indices)
        if "deviation" in problem.metadata:
            logits = logits * problem.metadata["deviation"] + problem.metadata["mean"]
        return logits[:, 0] if of_texts else logits

    def _settings(self) -> Settings:
        problem = self._problem
        head = {"task": problem.name, "facts": problem.metadata, "options": dataclasses.asdict(problem.options)}
        return self._body._settings() | {"backbone": self._body._task} | head

    def _with(self, module: Any, params: Params) -> Self:
        body = {name: part for name, part in params["params"].items() if name != HEAD}
        return type(self)(self._body._with(module, {"params": body}), self._problem, params["params"].get(HEAD, {}))

    def _init(self, module: Any, key: Array) -> Params:
        return with_head(self._body._init(module, key), self._head_params)

    @property
    def _backbone(self) -> Pretrained:
        return self._body

    @property
    def _head_params(self) -> Params:
        return self.params["params"].get(HEAD, {})

    def _encode(self, lines: list[str], if_long: str, length: int | None = None) -> list[list[Any]]:
        return self._body._encode(lines, if_long, length)

    def _run(self, problem: Problem, examples: list[Example], batch_size: int) -> list[Prediction]:
        encoded = Encoded.of(examples, problem.encode(examples))
        return encoded.predict(problem, make_network(self._fast, problem), self.params, batch_size, _refuse_nan)

    def _adjusted(self, options: dict[str, Any]) -> Problem:
        old = self._problem
        kind = "one label" if old.name == "classify" and "multi_label" not in old.metadata else old.name
        if wrong := [name for name in options if name not in old.adjustable]:
            raise UserError(f"{flag(wrong[0])} does not apply to a model for {kind}")
        return type(old)(old.metadata, old.options.updated(options), old.tokenizer, old.limit)

    def _head(self) -> PublishedHead | None:
        problem, params = self._problem, self._head_params
        if not problem.reads_once:
            raise UserError(
                "a head that reads an example several times, as choose and --both-orders do, cannot be exported"
            )
        metadata = dict(problem.metadata)
        if "deviation" in metadata:  # transformers has nowhere else to keep the labels' scale
            scale, shift, output = metadata.pop("deviation"), metadata.pop("mean"), params["output"]
            params = params | {"output": {"kernel": output["kernel"] * scale, "bias": output["bias"] * scale + shift}}
        options = {name: getattr(problem.options, name) for name in problem.adjustable}
        return PublishedHead(problem.head, params, metadata, options)


def _refuse_nan(logits: np.ndarray, batch: WindowBatch) -> None:
    require_no_nan(logits[np.asarray(batch.valid, bool)])
