"""What classification and regression share: a table of texts or pairs, and one output for each."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from tfm.config import internal, option
from tfm.data.datasets.windows import Window, capacity
from tfm.data.readers.examples import Columns, Example
from tfm.data.readers.labelled import read_all
from tfm.data.readers.unlabelled import Needs
from tfm.data.tokenizers.protocol import Segment
from tfm.errors import UserError
from tfm.inference.lines import END_UNREAD
from tfm.inference.network import HeadShape
from tfm.inference.vectors import Pooling
from tfm.runtime.console import counted
from tfm.tasks.finetune.linear import Targets
from tfm.tasks.finetune.problem import Data, FinetuningConfig, Metadata, Pace, Problem, Reading, texts_of

if TYPE_CHECKING:
    from tfm.inference.headed import Logits

STEPS_A_LABEL = 25


@dataclass(frozen=True, kw_only=True)
class TextConfig(FinetuningConfig):
    both_orders: bool = option(
        False, "Read a pair both ways round, as a similarity should be. On for regress with GPT."
    )
    pooling: Pooling | None = option(None, "What a BERT's new head reads; cls for pairs, or else mean.")
    probe: bool = internal(False)  # whether a new head starts as a linear probe
    contrast: bool = internal(False)  # whether contrastive steps come before that probe


class TextProblem(Problem):
    """`texts` in the metadata is 1, or 2 for pairs. A published head does not say, and takes either.

    `pooling` is "mean" if the head is a `MeanHead`.
    """

    head = "text"
    Options = TextConfig
    numeric: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def as_label(given: Any) -> Any:
        """Of a label given in Python. Raises `ValueError` if it is none."""

    @abstractmethod
    def target(self, label: Any) -> Any: ...

    @abstractmethod
    def targets(self, examples: Sequence[Example]) -> Targets:
        """As a linear model learns them."""

    @property
    def pace(self) -> Pace:
        """The rate goes by the root of the bits in a label."""
        return Pace(math.sqrt(max(1, math.log2(self.outputs))), max(Pace().steps, STEPS_A_LABEL * self.outputs))

    @property
    def head_shape(self) -> HeadShape:
        return HeadShape(self.head, self.outputs, pooling=self.metadata.get("pooling"))

    @classmethod
    def read_table(cls, data: Data, columns: Columns, metadata: Metadata) -> tuple[list[Example], Metadata]:
        form = "a text, or a pair of texts, followed by its label"
        examples, layout = read_all(
            data,
            columns,
            metadata.get("layout"),
            lambda *row: (row[:-1], cls.as_label(row[-1])),
            form,
            numeric=cls.numeric,
            labels=metadata.get("labels", ()),
            any_label=not cls.numeric,
            several=bool(metadata.get("multi_label")),
        )
        wanted = metadata.get("texts") or min(2, len(examples[0].texts))
        for example in examples:
            if len(example.texts) != wanted:
                raise UserError(
                    f"{example.where()} has {counted(len(example.texts), 'text')} where {wanted} "
                    f"{'is' if wanted == 1 else 'are'} needed; --text-columns picks them"
                )
        return examples, {"texts": wanted, "layout": layout}

    @property
    def needs(self) -> Needs:
        counts = [self.metadata["texts"]] if "texts" in self.metadata else [1, 2]
        return Needs.of_layout(counts, self.metadata.get("layout"))

    def parse(self, given: Any, place: str) -> Example:
        return parse_texts(given, place, self.metadata.get("texts"))

    def encode(self, examples: list[Example]) -> list[Reading]:
        orders = [[example.texts, example.texts[::-1]][: self.orders] if example.texts else [] for example in examples]
        readings = []
        for example, (segments, faults) in zip(examples, as_segments(self, orders), strict=True):
            targets = [] if example.label is None else [self.target(example.label)] * len(segments)
            readings.append(Reading([Window.of_summaries(segments, targets)] if segments else [], faults=faults))
        return readings

    @property
    def orders(self) -> int:
        return 2 if self.options.both_orders and self.metadata.get("texts") == 2 else 1

    @property
    def reads_once(self) -> bool:
        return self.orders == 1

    def combined(self, logits: Logits) -> Logits:
        """Each order of a pair gets the mean of the two (Radford et al. 2018, section 3.3)."""
        means = logits.reshape(len(logits), -1, self.orders, logits.shape[-1]).mean(axis=2)
        return means.repeat(self.orders, axis=1)


def parse_texts(given: Any, place: str, wanted: int | None) -> Example:
    """A line of the input to `predict`: as many texts as are `wanted`, or else one or two. A blank line has none."""
    example, texts = Example.at(place), texts_of(given, place)
    if isinstance(given, str) and wanted != 1:
        texts = given.split("\t")
    if not "".join(texts).strip():
        return example
    if len(texts) != (wanted or min(2, len(texts))):
        form = "one text" if wanted == 1 else "a pair of texts, with one tab between them"
        raise UserError(f"{example.where()} has {counted(len(texts), 'text')}; this model takes {form}")
    return example._replace(texts=tuple(texts))


def as_segments(
    problem: Problem, inputs: Sequence[Sequence[Sequence[str]]], as_typed: bool = False
) -> Iterator[tuple[list[Segment], list[str]]]:
    """For each example, its segments and its faults. `inputs` holds the texts of each segment of each.

    If `as_typed`, the name of a special token in a text is that token.
    """
    tokenizer, length = problem.tokenizer, problem.length
    distinct = list(dict.fromkeys(text for segments in inputs for texts in segments for text in texts))
    tokens = tokenizer.encode_all(distinct) if as_typed else [found.ids for found in tokenizer.encode_corpus(distinct)]
    ids = dict(zip(distinct, tokens, strict=True))
    capacities = {count: capacity(tokenizer, length, count) for count in (1, 2)}
    for segments in inputs:
        encoded = [[ids[text] for text in texts] for texts in segments]
        is_cut = any(sum(map(len, texts)) > capacities[len(texts)] for texts in encoded)
        faults = [f"is longer than {length} tokens, so its {END_UNREAD}"] if is_cut else []
        yield [tokenizer.add_special_tokens(*_shortened(texts, capacities[len(texts)])) for texts in encoded], faults


def _shortened(texts: list[list[int]], size: int) -> list[list[int]]:
    """Of a pair, the longer loses tokens first."""
    if len(texts) == 1:
        return [texts[0][:size]]
    first, second = texts
    kept = max(size - len(second), (size + (len(first) > len(second))) // 2)
    return [first[:kept], second[: size - len(first[:kept])]]
