"""What one kind of fine-tuning has to say: how to read its files, what its head is asked, and how to score it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float

from tfm.config import Config, flag, option
from tfm.data.datasets.windows import Window, WindowBatch
from tfm.data.readers.examples import Columns, Example
from tfm.data.readers.text import require_short, text_hash
from tfm.data.readers.unlabelled import Needs
from tfm.data.tokenizers.protocol import BackboneTokenizer
from tfm.errors import UserError
from tfm.inference.lines import Lines
from tfm.inference.network import HeadShape, Network, Watch, refuse_nan
from tfm.inference.pooling import Pooler
from tfm.inference.tokenising import warn_of_unknown
from tfm.interop.huggingface.heads import PublishedHead
from tfm.runtime.paths import PathLike

if TYPE_CHECKING:
    from jaxtyping import Array

    from tfm.inference.headed import Logits
    from tfm.models.heads import Kind
    from tfm.runtime.devices import Params

Data = PathLike | Iterable[Any]  # files, tables in memory, or tuples
Metadata = dict[str, Any]  # what the training file showed, such as its labels; saved with the model, as JSON
Prediction = dict[str, Any]  # a key that starts with _ is not `shown`


@dataclass(frozen=True, kw_only=True)
class FinetuningConfig(Config):
    batch_size: int = option(32, "Examples in one update, on average; --batch-tokens overrides it.", least=1)
    length: int | None = option(None, "The most tokens in one window; the model's limit if not set.", least=8)
    freeze: bool = option(False, "Train the head alone. On for ELMo and word vectors.")
    lm_weight: float = option(0.0, "Add this much of GPT's next-token loss. 0.5 for GPT.", least=0)
    adversarial: float = option(
        0.0, "Move a BERT's embeddings uphill, by this share of their length. 0.2 if the run has many epochs.", least=0
    )
    from_scratch: bool = option(False, "Keep the model's shape and vocabulary, and start from random weights.")
    valid_size: int = option(500, "With no --valid, the most examples to hold out.", least=1)


class Reading(NamedTuple):
    """An example as the model gets it. `notes` are for the problem to find its way back to the text."""

    windows: list[Window]
    notes: Any = None
    faults: Sequence[str] = ()  # what the model cannot read of it, each as `Lines.warn` takes it


class Pace(NamedTuple):
    """How a problem is best learned. The more that an example tells, the higher the rate can be."""

    rate: float = 1  # as a multiple of that for the model's size
    steps: float = 400  # that a small file gets more epochs for
    epochs: float = 3  # of any larger one
    validations: int = 8  # at most
    trainable: str | None = None


class Problem(ABC):
    name: ClassVar[str]
    head: ClassVar[Kind]
    Options: ClassVar[type[FinetuningConfig]] = FinetuningConfig
    # The options that may differ between training and use.
    adjustable: ClassVar[tuple[str, ...]] = ("length",)
    facts: ClassVar[tuple[str, ...]]  # the keys that its metadata may have, beside `ignored`
    whole_batch: ClassVar[bool] = False  # whether an example's loss depends on all the others of its batch
    scores_pairs = False  # whether its prediction for two texts is one `score`, which can rank them

    def __init__(self, metadata: Metadata, options: Any, tokenizer: BackboneTokenizer, limit: int) -> None:
        """`limit` is the most tokens that the backbone takes."""
        self.metadata, self.options, self.tokenizer, self.limit = metadata, options, tokenizer, limit
        if self.length > limit:
            raise UserError(f"--length must be at most {limit} for this model, not {self.length}")

    @classmethod
    def of(cls, metadata: Metadata, options: Any, tokenizer: BackboneTokenizer, limit: int) -> Problem:
        """The variant of this problem that the metadata calls for."""
        return cls(metadata, options, tokenizer, limit)

    def adjusted(self, options: Mapping[str, Any]) -> "Problem":
        """For one call of a loaded model."""
        kind = "one label" if self.name == "classify" and "multi_label" not in self.metadata else self.name
        if wrong := [name for name in options if name not in self.adjustable]:
            raise UserError(f"{flag(wrong[0])} does not apply to a model for {kind}")
        return type(self)(self.metadata, self.options.updated(options), self.tokenizer, self.limit)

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

    def readings(self, examples: list[Example], lines: Lines[Any]) -> list[Reading]:
        """As `encode`. The `lines` that the examples are from get a notice of each fault."""
        readings = self.encode(examples)
        warn_of_readings(lines, readings)
        return readings

    def predictions(self, network: Network, lines: Lines[Any], batch_size: int) -> list[Prediction]:
        """For what a user gives to `predict`."""
        examples = [self.parse(line, lines.place(index)) for index, line in enumerate(lines)]
        warn_of_unknown(self.tokenizer, lines)
        return self.predict(network, examples, lines, batch_size)

    def predict(
        self, network: Network, examples: list[Example], lines: Lines[Any], batch_size: int
    ) -> list[Prediction]:
        return self.decisions(network, examples, self.readings(examples, lines), batch_size)

    def decisions(
        self,
        network: Network,
        examples: Sequence[Example],
        readings: Sequence[Reading],
        batch_size: int,
        watch: Watch = refuse_nan,
    ) -> list[Prediction]:
        logits = iter(network.logits(self.head_shape, windows_of(readings), batch_size, watch))
        pairs = zip(examples, readings, strict=True)
        return [self.decide(example, reading, [next(logits) for _ in reading.windows]) for example, reading in pairs]

    @abstractmethod
    def decide(self, example: Example, reading: Reading, logits: list[np.ndarray]) -> Prediction:
        """From the logits at the indices of each window."""

    @property
    def needs(self) -> Needs:
        """What `predict` reads of a table's row."""
        return Needs()

    def answer(self, prediction: Prediction) -> tuple[Any, float | None]:
        """What a table gets of a prediction: the answer itself, and its score."""
        return prediction["label"], prediction["score"]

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
    def pace(self) -> Pace:
        return Pace()

    @property
    def length(self) -> int:
        return self.options.length or self.limit

    @property
    def outputs(self) -> int:
        return len(self.metadata["labels"])

    @property
    def head_shape(self) -> HeadShape:
        return HeadShape(self.head, self.outputs)

    @property
    def reads_once(self) -> bool:
        """Whether an example is one pass of the model, as transformers' heads have it."""
        return True

    def in_units(self, logits: Logits) -> Logits:
        """Of the labels."""
        return logits

    def pooler(self, network: Network) -> Pooler:
        """What `embed` makes its vectors with."""
        return Pooler(self.tokenizer, network)

    def published_head(self, params: Params) -> PublishedHead:
        """For an export, given the head's weights."""
        if not self.reads_once:
            raise UserError(
                "a head that reads an example several times, as choose and --both-orders do, cannot be exported"
            )
        options = {name: getattr(self.options, name) for name in self.adjustable}
        return PublishedHead(self.head, params, dict(self.metadata), options)

    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
        import optax  # imports JAX

        return (optax.softmax_cross_entropy_with_integer_labels(logits, batch.targets) * batch.valid).sum()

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
        return batch.valid.sum()

    def commonest_guesses(self, examples: Sequence[Example]) -> list[Prediction]:
        """Those of a model that gives every example the commonest of their labels; none if that means nothing here."""
        return []

    def group(self, example: Example) -> str:
        """Examples with the same one are held out together."""
        return " ".join(example.texts)

    def content(self, example: Example) -> str:
        """Equal for examples that are the same. A pair is, either way round."""
        return "".join(example.texts) if self.head == "token" else "\0".join(sorted(example.texts, key=text_hash))

    def ties(self, example: Example) -> Sequence[str]:
        """Examples that share any of these are held out together too, if some can then be held out."""
        return [self.content(example)]

    def classes(self, example: Example) -> Iterable[Hashable]:
        return ()


def likeliest(labels: Sequence[str], logits: np.ndarray | None) -> Prediction:
    """One of the `labels`, and the probability of each. A blank line has no logits."""
    if logits is None:
        return {"label": None, "score": None, "scores": {}}
    odds = np.exp(logits - logits.max())  # SciPy's softmax takes three times as long on so few
    probabilities = odds / odds.sum()
    scores = dict(zip(labels, probabilities.tolist(), strict=True))
    best = labels[probabilities.argmax()]
    return {"label": best, "score": scores[best], "scores": scores, "_logits": logits}


def shown(prediction: Prediction) -> Prediction:
    return {key: value for key, value in prediction.items() if not key.startswith("_")}


def warn_of_readings(lines: Lines[Any], readings: Sequence[Reading]) -> None:
    for fault in dict.fromkeys(fault for reading in readings for fault in reading.faults):
        lines.warn((fault in reading.faults for reading in readings), fault)


def windows_of(readings: Iterable[Reading]) -> list[Window]:
    return [window for reading in readings for window in reading.windows]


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
