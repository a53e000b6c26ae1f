"""What embedding and reranking share: an example is a query, its match and any hard negatives."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from tfm.data.readers.beir import Collection, Document
from tfm.data.readers.examples import Columns, Example
from tfm.data.readers.matches import read_matches
from tfm.errors import UserError
from tfm.inference.network import Network
from tfm.tasks.finetune.problem import Data, Metadata, Pace, Problem

QUERY, MATCH, NEGATIVE = 1, 2, 3  # a text's role in a batch; 0 is padding
GOING_ON = Pace(steps=100, epochs=1, validations=2)


class MatchProblem(Problem):
    """In the metadata, `corpus` is the digest of the corpus that was searched, if there was one.

    `goes_on` says that the model to start from could do this task already.
    """

    facts: ClassVar[tuple[str, ...]] = ("columns", "corpus", "goes_on")
    graded: ClassVar[bool]  # whether a table may have labels that say which of its pairs match

    @classmethod
    def read_training(cls, data: Data, columns: Columns, options: Any) -> tuple[list[Example], Metadata]:
        examples = read_matches(data, columns, cls.graded)
        if isinstance(data, Collection):
            return examples, {"columns": None, "corpus": data.survey.digest}
        if len({text for example in examples for text in example.texts[1:]}) == 1:
            raise UserError(f"every pair in {examples[0].source} has the same second text, so nothing is a negative")
        return examples, {"columns": columns.text and columns.text[:2]}

    def read(self, data: Data, columns: Columns) -> list[Example]:
        return read_matches(data, columns._replace(text=columns.text or self.metadata.get("columns")), self.graded)

    @property
    def pace(self) -> Pace:
        return GOING_ON if self.metadata.get("goes_on") else Pace()

    def group(self, example: Example) -> str:
        """A corpus is searched for new queries. A table's validation has new documents too."""
        return example.texts[0 if "corpus" in self.metadata else 1]

    def ties(self, example: Example) -> Sequence[str]:
        return example.texts[:1] if "corpus" in self.metadata else example.texts[:2]

    def content(self, example: Example) -> str:
        return super().content(example._replace(texts=example.texts[:2]))

    def mined_count(self, examples: Sequence[Example]) -> int:
        """The negatives to add to each of these."""
        return self.options.mine or 0

    @abstractmethod
    def mined(
        self, network: Network, examples: Sequence[Example], corpus: Iterable[Document], count: int
    ) -> list[list[str]]:
        """At most `count` negatives for each example. `network` is that of the model to start from."""
