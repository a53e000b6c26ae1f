"""A backbone with a fine-tuned head."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, Self

from jaxtyping import Float

from tfm.data.readers.examples import Columns
from tfm.data.readers.files import Format, Quoting
from tfm.errors import UserError
from tfm.inference.exports import Quantization
from tfm.inference.lines import Lines, as_lines, lines_of
from tfm.inference.predictions import require_writable, write_predictions
from tfm.inference.tables import TableJob, TextColumns, answered, asks_for_table
from tfm.inference.tokenising import warn_of_unknown
from tfm.runs.spec import ModelSpec
from tfm.runtime.paths import PathLike
from tfm.tasks.finetune.problem import Data, Prediction, Problem, shown
from tfm.tasks.finetune.zero_shot import ZeroShot
from tfm.tasks.masked_lm.model import Encoder
from tfm.tasks.pretraining.model import Pretrained
from tfm.tokens import Tokens

if TYPE_CHECKING:
    from jaxtyping import Array

    from tfm.layers.dropout import Seeds
    from tfm.runtime.devices import Params


class Predictor(Pretrained):
    """Made by `tfm.load` and `tfm.finetune`. `.module` is the backbone, and `.params` has the head's under `head`.

    Its `problem` turns the network's logits into answers.
    """

    def __init__(self, backbone: Pretrained, problem: Problem, head: Params) -> None:
        network = backbone.network.with_head(head)
        super().__init__(backbone.tokenizer, network, backbone.provenance)
        self.backbone, self.problem = backbone, problem
        self.noun, self.trained_by = backbone.noun, backbone.trained_by
        self.pooler, self.scores_pairs = problem.pooler(network), problem.scores_pairs

    @property
    def task(self) -> str:
        return self.problem.name

    @property
    def labels(self) -> list[str]:
        return list(self.problem.metadata.get("labels", ()))

    def predict(
        self,
        lines: Iterable[str | Sequence[str]] | Any,
        *,
        batch_size: int = 32,
        top_k: int | None = None,
        labels: Sequence[str] | None = None,
        template: str | None = None,
        text_columns: TextColumns = None,
        **options: Any,
    ) -> Any:
        """What `tfm predict` gives for each line. A pair may be a tuple, and a sentence to tag a list of words.

        A table, such as a DataFrame, comes back with the columns `predicted` and `score` after its own.

        With `labels`, a model of NLI or a sentence embedder picks among those, with no training. `template` is a
        sentence with {} for a label.
        """
        if asks_for_table(lines, text_columns):
            return answered(lines, text_columns, self.predicting(batch_size, top_k, labels, template, **options))
        found = self._predictions(self.answerer(labels, template, top_k, **options), as_lines(lines), batch_size, top_k)
        return list(map(shown, found))

    def predicting(
        self,
        batch_size: int,
        top_k: int | None,
        labels: Sequence[str] | None = None,
        template: str | None = None,
        **options: Any,
    ) -> TableJob:
        """With `top_k`, a table gets the `scores` too."""
        answerer, more = self.answerer(labels, template, top_k, **options), ["scores"] if top_k else []

        def answer(lines: Lines[Any]) -> Iterator[list[Any]]:
            for prediction in self._predictions(answerer, as_lines(lines), batch_size, top_k):
                yield [*answerer.answer(prediction), *(prediction[name] or None for name in more)]

        return TableJob(answerer.needs, ["predicted", "score", *more], answer)

    def answerer(
        self, labels: Sequence[str] | None, template: str | None, top_k: int | None = None, **options: Any
    ) -> Problem | ZeroShot:
        if labels is None and template is not None:
            raise UserError("--template is a sentence about each of --labels; give those too")
        problem = self.problem.adjusted(options)
        found = problem if labels is None else ZeroShot(problem, labels, template)
        if top_k is not None and (found.name != "classify" or not isinstance(top_k, Integral) or top_k < 1):
            raise UserError(f"--top-k is for a classifier, and must be at least 1; this is {top_k!r} for {found.name}")
        return found

    def _predictions(
        self, answerer: Problem | ZeroShot, lines: Lines[Any], batch_size: int, top_k: int | None
    ) -> list[Prediction]:
        found = answerer.predictions(self.network, lines, batch_size)
        return [one | {"scores": dict(Counter(one["scores"]).most_common(top_k))} for one in found] if top_k else found

    def relevance(self, query: Lines[str], texts: Lines[str], batch_size: int) -> list[float]:
        if self.scores_pairs:
            return self.pair_scores(texts.replaced((query[0], text) for text in texts), batch_size)
        if self.problem.head != "vector":
            raise UserError(f"rank needs a reranker or a model of embeddings, and {self.folder} is for {self.task}")
        return super().relevance(query, texts, batch_size)

    def pair_scores(self, pairs: Lines[tuple[str, str]], batch_size: int) -> list[float]:
        return [prediction["score"] for prediction in self.problem.predictions(self.network, pairs, batch_size)]

    def evaluate(
        self,
        data: Data | None = None,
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
        beir: PathLike | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Scores on a labelled file, a list of files, or anything else that `tfm.finetune` takes.

        `predictions` is a file to write, with a line of JSON for each example. On `beir`, a model of embeddings is
        scored on how well it searches that corpus.
        """
        format = Format.of(locals())
        if beir is not None:
            table = {"text_columns": text_columns, "label_column": label_column, "header": header}
            others = {"data": data, "ignore_label": ignore_label, **table, **options}
            return self.evaluate_search(beir, format, predictions, batch_size=batch_size, **others)
        if data is None:
            raise UserError("give either data or beir to evaluate on")
        require_writable(predictions, data)
        problem = self.problem.adjusted(options)
        examples = problem.examples(data, Columns.of(text_columns, label_column, header, ignore_label, format))
        lines, unlabelled = lines_of(examples), [example._replace(label=None) for example in examples]
        warn_of_unknown(self.tokenizer, lines)
        found = problem.predict(self.network, unlabelled, lines, batch_size)
        write_predictions(predictions, problem.reviews(examples, found))
        return problem.score(examples, found) | {"examples": len(examples)}

    def logits(
        self, params: Params, tokens: Tokens, type_ids: Array | None = None, seeds: Seeds | None = None
    ) -> Float[Array, "batch *length outputs"]:
        """The backbone and the head as a pure function, of rows that each hold one text among its special tokens.

        The outputs are for each row; or for each token, if the model tags words or finds answers. A regression's are in
        the units of its labels.
        """
        from tfm.inference.headed import Headed  # imports JAX

        model = Headed.of(self.module, self.problem.head_shape)
        of_texts = self.problem.head in ("text", "vector")
        summary = ("first" if self.tokenizer.reads_ahead else "last") if of_texts else None
        return self.problem.in_units(model.of_rows(params, tokens, type_ids, seeds, summary))

    def export(
        self,
        out: PathLike,
        *,
        format: Literal["huggingface", "onnx"] = "huggingface",
        quantize: Quantization | None = None,
    ) -> None:
        """As an `Encoder` does, with the head. Only a BERT's head is exported."""
        head = self.network.in_jax("be exported again").head
        if not isinstance(self.backbone, Encoder):
            raise UserError(f"{self.folder} holds {self.noun}, which cannot be exported with its head")
        from tfm.tasks.masked_lm.exporting import export_encoder  # imports JAX

        export_encoder(self, out, format, quantize, self.problem.published_head(head))

    def with_parts(self, tokenizer: Any, network: Any) -> Self:
        backbone, problem = self.backbone.with_parts(tokenizer, network.with_head({})), self.problem
        problem = type(problem)(problem.metadata, problem.options, tokenizer, problem.limit)
        return type(self)(backbone, problem, network.head)

    def spec(self) -> ModelSpec:
        problem, spec = self.problem, self.backbone.spec()
        return replace(spec, task=problem.name, backbone=spec.task, options=problem.options, facts=problem.metadata)


class EncoderPredictor(Predictor, Encoder):
    """A fine-tuned BERT, which can still do all that a BERT can."""


def predictor_of(backbone: Pretrained, problem: Problem, head: Params) -> Predictor:
    kind = EncoderPredictor if isinstance(backbone, Encoder) else Predictor
    return kind(backbone, problem, head)
