"""What classification and regression share: a table of texts or pairs, and one output for each."""

from abc import abstractmethod
from os import PathLike as FileName
from typing import Any, ClassVar

from tfm.console import counted, warn
from tfm.data.examples import Columns, Example, from_python
from tfm.data.labelled import read_labelled
from tfm.data.windows import Window, room
from tfm.errors import UserError
from tfm.tasks.finetune.problem import Data, Facts, Problem, Reading


class TextProblem(Problem):
    """`texts` among the facts is 1, or 2 for pairs. A published head does not say, and takes either."""

    head = "text"
    numeric: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def as_label(given: Any) -> Any:
        """Of a label given in Python. Raises `ValueError` if it is none."""

    @abstractmethod
    def target(self, label: Any) -> Any: ...

    @classmethod
    def read_table(cls, data: Data, columns: Columns, facts: Facts) -> tuple[list[Example], Facts]:
        if isinstance(data, str | FileName):
            examples, layout = read_labelled(data, columns, cls.numeric, facts.get("layout"), facts.get("labels", ()))
        else:
            form = "a text, or a pair of texts, followed by its label"
            examples, layout = from_python(data, lambda *row: (row[:-1], cls.as_label(row[-1])), form), None
        wanted = facts.get("texts") or min(2, len(examples[0].texts))
        for example in examples:
            if len(example.texts) != wanted:
                raise UserError(
                    f"{example.where()} has {counted(len(example.texts), 'text')} where {wanted} "
                    f"{'is' if wanted == 1 else 'are'} needed; --text-columns picks them"
                )
        return examples, {"texts": wanted, "layout": layout}

    def parse(self, given: Any, number: int) -> Example:
        wanted, example = self.facts.get("texts"), Example((), lines=(number,))
        texts = ([given] if wanted == 1 else given.split("\t")) if isinstance(given, str) else list(given)
        if not all(isinstance(text, str) for text in texts):
            raise UserError(f"{example.where()} is not a text or a pair of texts")
        if not "".join(texts).strip():
            return example
        if len(texts) != (wanted or min(2, len(texts))):
            form = "one text" if wanted == 1 else "a pair of texts, with one tab between them"
            raise UserError(f"{example.where()} has {counted(len(texts), 'text')}; this model takes {form}")
        return example._replace(texts=tuple(texts))

    def encode(self, examples: list[Example]) -> list[Reading]:
        encodings = iter(self.tokenizer.encode_corpus([text for example in examples for text in example.texts]))
        rooms = {count: room(self.tokenizer, self.length, count) for count in (0, 1, 2)}
        readings, cut = [], []
        for example in examples:
            texts = [next(encodings).ids for _ in example.texts]
            if sum(map(len, texts)) > rooms[len(texts)]:
                cut.append(example)
                texts = _shortened(texts, rooms[len(texts)])
            targets = () if example.label is None else [self.target(example.label)]
            frame = self.tokenizer.frame(*texts)
            readings.append(Reading([Window(frame, [frame.summary], targets)] if texts else []))
        if cut:
            warn(
                f"{cut[0].where()} is longer than {self.length} tokens, so its end is not read "
                f"({counted(len(cut), 'example')} in all)"
            )
        return readings


def _shortened(texts: list[list[int]], size: int) -> list[list[int]]:
    """Of a pair, the longer loses tokens first."""
    if len(texts) == 1:
        return [texts[0][:size]]
    first, second = texts
    kept = max(size - len(second), (size + (len(first) > len(second))) // 2)
    return [first[:kept], second[: size - len(first[:kept])]]
