"""What one kind of fine-tuning has to say: how to read its files, what its head is asked, and how to score it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from tfm.config import Config, option
from tfm.data.datasets.windows import Window, WindowBatch
from tfm.data.readers.examples import Columns, Example
from tfm.data.readers.text import require_short
from tfm.data.tokenizers.protocol import BackboneTokenizer
from tfm.errors import UserError
from tfm.models.heads import Kind
from tfm.runtime.paths import PathLike

Data = PathLike | Iterable[Any]  # files, tables in memory, or tuples
Metadata = dict[str, Any]  # what the training file showed, such as its labels; saved with the model, as JSON
Prediction = dict[str, Any]  # `predict` does not show a key that starts with _
Logits = Float[Array, "batch indices outputs"]


@dataclass(frozen=True, kw_only=True)
class FinetuningConfig(Config):
    batch_size: int = option(32, "Examples in one update, on average; --batch-tokens overrides it.", least=1)
    length: int | None = option(None, "The most tokens in one window; the model's limit if not set.", least=8)
    freeze: bool = option(False, "Train the head alone. On for ELMo and word vectors.")
    lm_weight: float = option(0.0, "Add this much of GPT's next-token loss. 0.5 for GPT.", least=0)
    from_scratch: bool = option(False, "Keep the model's shape and vocabulary, and start from random weights.")
    valid_size: int = option(500, "With no --valid, the most examples to hold out.", least=1)


class Reading(NamedTuple):
    """An example as the model gets it. `notes` are for the problem to find its way back to the text."""

    windows: list[Window]
    notes: Any = None


class Problem(ABC):
    name: ClassVar[str]
    head: ClassVar[Kind]
    Options: ClassVar[type[FinetuningConfig]] = FinetuningConfig
    # The options that may differ between training and use.
    adjustable: ClassVar[tuple[str, ...]] = ("length",)
    whole_batch: ClassVar[bool] = False  # whether an example's loss depends on all the others of its batch

    def __init__(self, metadata: Metadata, options: Any, tokenizer: BackboneTokenizer, limit: int) -> None:
        """`limit` is the most tokens that the backbone takes."""
        self.metadata, self.options, self.tokenizer, self.limit = metadata, options, tokenizer, limit
        if self.length > limit:
            raise UserError(f"--length must be at most {limit} for this model, not {self.length}")

    @classmethod
    def of(cls, metadata: Metadata, options: Any, tokenizer: BackboneTokenizer, limit: int) -> "Problem":
        """The variant of this problem that the metadata calls for."""
        return cls(metadata, options, tokenizer, limit)

    @classmethod
    def with_options(
        cls, metadata: Metadata, options: Mapping[str, Any], tokenizer: BackboneTokenizer, limit: int
    ) -> "Problem":
        """From the `options` that a run or a published head has stored."""
        return cls.of(metadata, cls.Options.from_stored(options), tokenizer, limit)

    @classmethod
    def training_examples(cls, data: Data, columns: Columns, options: Any = None) -> tuple[list[Example], Metadata]:
        examples, metadata = cls.read_training(data, columns, options or cls.Options())
        return _short(examples), metadata | ({"ignored": columns.ignored} if columns.ignored else {})

    @classmethod
    def going_on_from(cls, metadata: Metadata, earlier: "Problem | None") -> Metadata:
        """With whatever it keeps of the problem that the model to start from was trained for."""
        return metadata

    def examples(self, data: Data, columns: Columns) -> list[Example]:
        """To score on. Labels that training ignored are ignored here too."""
        ignored = columns.ignored or self.metadata.get("ignored")
        return _short(self.read(data, columns._replace(ignored=ignored, known=self.known_labels)))

    @property
    def known_labels(self) -> Sequence[str]:
        """Those that a file to score on may have."""
        return self.metadata.get("labels", ())

    @classmethod
    @abstractmethod
    def read_training(cls, data: Data, columns: Columns, options: Any) -> tuple[list[Example], Metadata]: ...

    @abstractmethod
    def read(self, data: Data, columns: Columns) -> list[Example]:
        """Examples to score on, with their labels spelled as in training."""

    @abstractmethod
    def parse(self, given: Any, place: str) -> Example:
        """A line of the input to `predict`."""

    @abstractmethod
    def encode(self, examples: list[Example]) -> list[Reading]:
        """The windows have targets if the examples have labels."""

    @abstractmethod
    def decide(self, example: Example, reading: Reading, logits: list[np.ndarray]) -> Prediction:
        """From the logits at the indices of each window."""

    @abstractmethod
    def score(self, examples: list[Example], predictions: list[Prediction]) -> dict[str, Any]: ...

    @abstractmethod
    def review(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        """For a look at the errors: the `expected` answer, the `predicted` one, its `score`, and if it is `correct`."""

    def reviews(self, examples: list[Example], predictions: list[Prediction]) -> Iterator[dict[str, Any]]:
        for example, prediction in zip(examples, predictions, strict=True):
            texts = list(example.texts) if len(example.texts) > 1 or self.head == "token" else example.texts[0]
            yield {"file": example.source, "line": example.lines[0], "input": texts} | self.review(example, prediction)

    @property
    @abstractmethod
    def metrics(self) -> tuple[str, ...]:
        """The scores that validation reports. The first picks the best checkpoint."""

    @property
    def length(self) -> int:
        return self.options.length or self.limit

    @property
    def outputs(self) -> int:
        return len(self.metadata["labels"])

    @property
    def reads_once(self) -> bool:
        """Whether an example is one pass of the model, as transformers' heads have it."""
        return True

    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
        return jnp.sum(
            optax.softmax_cross_entropy_with_integer_labels(logits, jnp.asarray(batch.targets)) * batch.valid
        )

    def whole_loss(self, examples: list[Example], predictions: list[Prediction]) -> float:
        """For a problem of the `whole_batch`: the mean loss if these examples were one batch."""
        raise NotImplementedError

    def first_bias(self, windows: Sequence[Window]) -> np.ndarray:
        """The labels' frequencies. Left to learn them, a backbone would first make all of its states alike."""
        counts = np.bincount([target for window in windows for target in window.targets], minlength=self.outputs) + 1
        return np.log(counts / counts.mean(), dtype=np.float32)

    def first_head(self, head: dict[str, Any], windows: Sequence[Window]) -> dict[str, Any]:
        """From one that was drawn at random."""
        return head | {"output": head["output"] | {"bias": self.first_bias(windows)}}

    def weight(self, batch: WindowBatch) -> Float[Array, ""]:
        return jnp.sum(batch.valid)

    def group(self, example: Example) -> str:
        """Examples with the same one are held out together."""
        return " ".join(example.texts)

    def classes(self, example: Example) -> Iterable[Hashable]:
        return ()


def texts_of(given: Any, place: str) -> list[str]:
    """Of a line of the input to `predict`, which is one text or several."""
    try:
        texts: list[Any] = [given] if isinstance(given, str | bytes) else list(given)
        "".join(texts).encode()  # fails on what is no string, and on half of a surrogate pair
    except (TypeError, UnicodeError):
        raise UserError(f"{place} is not a text or a list of texts: {given!r:.60}") from None
    return texts


def compared(expected: Any, predicted: Any, score: float | None) -> dict[str, Any]:
    return {"expected": expected, "predicted": predicted, "score": score, "correct": expected == predicted}


def _short(examples: list[Example]) -> list[Example]:
    for example in examples:
        require_short(example.texts, example.where())
    return examples
