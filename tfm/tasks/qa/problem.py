"""Extractive question answering (Devlin et al. 2019, sections 4.2 and 4.3)."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp

from tfm.config import option
from tfm.data.datasets.windows import Window, WindowBatch, capacity, sliding
from tfm.data.readers.examples import Columns, Example, from_python, sources
from tfm.data.readers.files import USUAL
from tfm.data.readers.unlabelled import Needs
from tfm.data.sentences import is_chinese, is_unspaced
from tfm.errors import UserError
from tfm.inference.lines import END_UNREAD
from tfm.metrics.texts import answer_scores
from tfm.runtime.console import counted, warn
from tfm.tasks.finetune.problem import Data, FinetuningConfig, Metadata, Pace, Prediction, Problem, Reading, texts_of
from tfm.tasks.qa.squad import NOWHERE, locate, read_squad, require_span

if TYPE_CHECKING:
    from jaxtyping import Array

    from tfm.inference.headed import Logits

DEFAULT_LENGTH = 384
UNSEEN = "has an answer that lies whole in no window, so it cannot be learned; raise --length or --overlap"


@dataclass(frozen=True, kw_only=True)
class AnsweringConfig(FinetuningConfig):
    length: int | None = option(
        None, f"The most tokens in one window; {DEFAULT_LENGTH} if the model takes it.", least=8
    )
    overlap: int = option(128, "Tokens that one window shares with the next; half its context at most.", least=0)
    max_answer: int = option(30, "The most tokens in an answer.", least=1)
    abstain: bool | None = option(None, "May give no answer; if not set, when training had such questions.")


class ContextSpans(NamedTuple):
    offsets: np.ndarray  # the characters of each token
    spans: list[range]  # the tokens of each window


class Answering(Problem):
    """A window's first index is its summary token, which stands for no answer. The others are its context."""

    name = "qa"
    head = "span"
    Options = AnsweringConfig
    adjustable = ("length", "overlap", "max_answer", "abstain")
    facts = ("unanswerable",)
    metrics = ("f1", "exact_match")
    outputs = 2
    # With its token embeddings free, a model would learn the contexts by heart before it learns to answer.
    pace = Pace(rate=1.5, steps=1100, trainable="^(?!embedding/table)")

    @property
    def length(self) -> int:
        return self.options.length or min(DEFAULT_LENGTH, self.limit)

    @property
    def abstains(self) -> bool:
        return self.metadata.get("unanswerable", False) if self.options.abstain is None else self.options.abstain

    @classmethod
    def read_training(cls, data: Data, columns: Columns, options: Any) -> tuple[list[Example], Metadata]:
        examples = _questions(data, columns)
        for example in examples:
            require_span(example)
        if not any(example.label for example in examples):
            raise UserError(f"no question in {examples[0].source} has an answer, so there is nothing to learn")
        return examples, {"unanswerable": not all(example.label for example in examples)}

    def read(self, data: Data, columns: Columns) -> list[Example]:
        examples = _questions(data, columns)
        if not self.abstains and (unanswerable := [example for example in examples if not example.label]):
            warn(
                f"{unanswerable[0].where()} has no answer ({counted(len(unanswerable), 'question')} in all), "
                f"and this model always gives one; --abstain lets it give none: {unanswerable[0].shown}"
            )
        return examples

    def group(self, example: Example) -> str:
        return example.texts[1]

    @property
    def needs(self) -> Needs:
        return Needs([2], [("question", "context")], verbatim=True)

    def answer(self, prediction: Prediction) -> tuple[Any, float | None]:
        return prediction["answer"], prediction["score"]

    def parse(self, given: Any, place: str) -> Example:
        texts = texts_of(given, place)
        if isinstance(given, str):
            texts = given.split("\t", 1) if given.strip() else ["", ""]
        if len(texts) != 2:
            raise UserError(f"{place} is not a question and its context, with a tab between them")
        return Example.at(place, texts)

    def encode(self, examples: list[Example]) -> list[Reading]:
        distinct = list(dict.fromkeys(example.texts[1] for example in examples))
        encoded = zip(distinct, self.tokenizer.encode_corpus(distinct), strict=True)
        contexts = {text: (found.ids, np.array(found.offsets, int).reshape(-1, 2)) for text, found in encoded}
        size = capacity(self.tokenizer, self.length, 2)
        longest_question = size * 3 // 4
        questions = self.tokenizer.encode_corpus([example.texts[0] for example in examples])
        readings = []
        for example, question in zip(examples, questions, strict=True):
            ids, offsets = contexts[example.texts[1]]
            asked = question.ids[:longest_question]
            faults = []
            if len(question.ids) > longest_question:
                faults.append(f"has a question of over {longest_question} tokens, whose {END_UNREAD}")
            spans = sliding(len(ids), size - len(asked), self.options.overlap) if ids else []
            answer = _answer_tokens(example, offsets)
            windows = [self._window(asked, ids, span, answer, example.label is not None) for span in spans]
            if example.label and example.label[0].start != NOWHERE and all(window.targets[0][0] for window in windows):
                faults.append(UNSEEN)
            readings.append(Reading(windows, ContextSpans(offsets, spans), faults))
        return readings

    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
        """The mean of the start's and the end's cross-entropy, each over the tokens of its own window."""
        from tfm.tasks.qa.loss import span_loss  # imports JAX

        return span_loss(logits, batch)

    def first_bias(self, windows: Sequence[Window]) -> np.ndarray:
        return np.zeros(self.outputs, np.float32)

    def weight(self, batch: WindowBatch) -> Float[Array, ""]:
        return batch.targets.sum() / 2

    def decide(self, example: Example, reading: Reading, logits: list[np.ndarray]) -> Prediction:
        if not logits:
            return {"answer": "", "start": 0, "end": 0, "score": None}
        best = [_best_span(window[1:], self.options.max_answer) for window in logits]
        chosen = int(np.argmax([total for total, _, _ in best]))
        total, first, last = best[chosen]
        empty = int(np.argmin([window[0].sum() for window in logits]))
        if self.abstains and logits[empty][0].sum() > total:
            return {"answer": "", "start": 0, "end": 0, "score": _probability(logits[empty][0].sum(), logits[empty])}
        (offsets, spans), context = reading.notes, example.texts[1]
        start, end = int(offsets[spans[chosen][first], 0]), int(offsets[spans[chosen][last], 1])
        start = end - len(context[start:end].lstrip())  # a token's offsets may take in the space before it
        while end < len(context) and unicodedata.combining(context[end]):  # an accent that the tokenizer drops
            end += 1
        return {"answer": context[start:end], "start": start, "end": end, "score": _probability(total, logits[chosen])}

    def review(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        expected = list(dict.fromkeys(answer.text for answer in example.label))
        return {"expected": expected, "predicted": prediction["answer"], "score": prediction["score"]}

    def reviews(self, examples: list[Example], predictions: list[Prediction]) -> Iterator[dict[str, Any]]:
        scores = _scores(examples, predictions).tolist()
        for review, (exact, f1) in zip(super().reviews(examples, predictions), scores, strict=True):
            yield review | {"correct": bool(exact), "f1": 100 * f1}

    def score(self, examples: list[Example], predictions: list[Prediction]) -> dict[str, Any]:
        found = _scores(examples, predictions)
        answerable = np.array([bool(example.label) for example in examples])

        def means(rows: np.ndarray) -> dict[str, Any]:
            return dict(zip(("exact_match", "f1"), (100 * rows.mean(axis=0)).tolist(), strict=True))

        parts = {"has_answer": found[answerable], "no_answer": found[~answerable]}
        classes = {name: means(rows) | {"support": len(rows)} for name, rows in parts.items() if len(rows)}
        return means(found) | ({"classes": classes} if "no_answer" in classes else {})

    def _window(self, question: list[int], ids: list[int], span: range, answer: range, labelled: bool) -> Window:
        segment = self.tokenizer.add_special_tokens(question, ids[span.start : span.stop])
        indices = np.r_[segment.summary, segment.starts[1] : segment.starts[1] + len(span)]
        targets = np.zeros((len(indices) if labelled else 0, 2), np.int8)
        if labelled:
            inside = answer and answer[0] in span and answer[-1] in span
            targets[[answer[0] - span.start + 1, answer[-1] - span.start + 1] if inside else [0, 0], [0, 1]] = 1
        return Window([segment], indices, targets)


def _scores(examples: list[Example], predictions: list[Prediction]) -> Float[np.ndarray, "examples 2"]:
    """Exact match and F1, which are all by words or all by characters."""
    sample = "".join(example.texts[1][:200] for example in examples)
    by_characters = is_chinese(sample) or is_unspaced(sample)
    pairs = zip(examples, predictions, strict=True)
    return np.array([answer_scores(p["answer"], [a.text for a in e.label], by_characters) for e, p in pairs])


def _questions(data: Data, columns: Columns) -> list[Example]:
    if columns._replace(format=USUAL) != Columns():
        raise UserError(
            "question answering finds its fields by their names; leave out the flags for columns and labels"
        )
    examples = []
    for source, is_table in sources(data):
        examples += read_squad(source, columns.format) if is_table else _of_tuples(source)
    return examples


def _of_tuples(data: list[Any]) -> list[Example]:
    form = "a question, its context and its answer"
    examples = from_python(data, lambda question, context, answer: ((question, context, answer or ""), None), form)
    located = []
    for example in examples:
        question, context, answer = example.texts
        answers = (locate(answer, None, context),) if answer else ()
        located.append(example._replace(texts=(question, context), label=answers))
    return located


def _answer_tokens(example: Example, offsets: np.ndarray) -> range:
    if not example.label or example.label[0].start == NOWHERE:
        return range(0)
    text, start = example.label[0]
    return range(np.searchsorted(offsets[:, 1], start, "right"), np.searchsorted(offsets[:, 0], start + len(text)))


def _best_span(logits: np.ndarray, longest: int) -> tuple[float, int, int]:
    """The sum of its two logits, its first token and its last."""
    longest = min(longest, len(logits))
    ends = np.lib.stride_tricks.sliding_window_view(np.r_[logits[:, 1], [-np.inf] * (longest - 1)], longest)
    totals = logits[:, :1] + ends
    first, more = divmod(int(totals.argmax()), longest)
    return float(totals[first, more]), first, first + more


def _probability(total: float, logits: np.ndarray) -> float:
    return float(np.exp(total - logsumexp(logits, axis=0).sum()))
