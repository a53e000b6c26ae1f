"""What every pretrained model can do: embed texts and words."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

import numpy as np
from jaxtyping import Float

import tfm
from tfm.config import flag
from tfm.data.readers.beir import Collection
from tfm.data.readers.documents import Documents, Paragraphs, Paths, Split, TextColumns
from tfm.data.readers.examples import Columns
from tfm.data.readers.files import Format, Quoting
from tfm.data.readers.minimal_pairs import read_minimal_pairs
from tfm.data.readers.unlabelled import Needs
from tfm.errors import UserError
from tfm.inference.attention import stack_attention
from tfm.inference.lines import Lines, as_lines, as_texts
from tfm.inference.model import Model, Provenance
from tfm.inference.network import Network
from tfm.inference.pooling import Pooler
from tfm.inference.predictions import require_writable
from tfm.inference.tables import asks_for_table, lines_in
from tfm.inference.vectors import Long, Pooling, VectorConfig
from tfm.layers.config import TransformerConfig
from tfm.runtime.paths import PathLike
from tfm.tasks.pretraining.scoring import judge
from tfm.tasks.search.evaluation import BeirConfig, evaluate_search
from tfm.tasks.search.retrievers import Dense
from tfm.viz.attention import Attention


class Pretrained(Model):
    """A backbone: BERT, GPT, ELMo or word vectors. Made by `tfm.load` and `tfm.pretrain`."""

    network: Network

    def __init__(self, tokenizer: Any, network: Network, provenance: Provenance) -> None:
        super().__init__(tokenizer, network, provenance)
        self.length: int = network.limits.length
        self.pooler = Pooler(tokenizer, network)

    def embed(
        self,
        lines: Iterable[str] | Any,
        *,
        layers: Sequence[int] = (-1,),
        pooling: Pooling | None = None,
        batch_size: int = 32,
        normalize: bool | None = None,
        long: Long | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        text_columns: TextColumns | None = None,
    ) -> Float[np.ndarray, "lines features"]:
        """A vector for each line or row, of the `layers` end to end. Layer 0 is the embeddings, and -1 the last.

        By default a model of sentence embeddings does as its modules say, and cuts a line that is too long. Any other
        takes the mean, which counts special tokens such as [CLS] and [SEP], over all of a line's windows.
        """
        config = VectorConfig.of(locals())
        if asks_for_table(lines, text_columns):
            lines = lines_in(lines, text_columns, Needs())
        return self.pooler(as_texts(lines), self._layers(layers), config)

    def embed_words(
        self,
        sentences: Iterable[Sequence[str]],
        *,
        layers: Sequence[int] = (-1,),
        pooling: Literal["first", "mean"] = "mean",
        batch_size: int = 32,
    ) -> list[Float[np.ndarray, "words features"]]:
        """For each list of words, a vector for each word: its first token's, or the mean of its tokens'."""
        layers, sentences = self._layers(layers), as_lines(sentences)
        if pooling not in ("first", "mean"):
            raise UserError(f"pooling must be first or mean, not {pooling!r}")
        if any(isinstance(words, str) or not all(isinstance(word, str) for word in words) for words in sentences):
            raise UserError("give each sentence as a list of words, such as text.split()")
        return self.pooler.of_words(sentences, layers, pooling == "mean", batch_size)

    def rank(self, query: str, texts: Iterable[str], *, batch_size: int = 32) -> list[dict[str, Any]]:
        """The `index` and `score` of each text, best first: a reranker's score, or the similarity of two vectors."""
        if not isinstance(query, str) or not query.strip():
            raise UserError(f"the query must be a text that is not empty, not {query!r:.60}")
        scores = self.relevance(as_texts(Lines([query], ["the query"])), as_texts(texts), batch_size)
        order = sorted(range(len(scores)), key=lambda index: -scores[index])
        return [{"index": index, "score": scores[index]} for index in order]

    def relevance(self, query: Lines[str], texts: Lines[str], batch_size: int) -> list[float]:
        retriever = Dense(self.pooler, VectorConfig(batch_size=batch_size))
        return retriever.similarities(retriever.queries(query), retriever.documents(texts))[0].tolist()

    def evaluate(
        self,
        data: Paths | Any = None,
        *,
        documents: Split | None = None,
        text_columns: TextColumns | None = None,
        encoding: str | None = None,
        separator: str | None = None,
        quoting: Quoting = "auto",
        minimal_pairs: Paths | Any = None,
        predictions: PathLike | None = None,
        beir: PathLike | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """The scores of its pretraining objective, on files of raw text or a table in memory.

        Or, on `minimal_pairs`, the `accuracy` with which `score` prefers the good sentence. `predictions` is then a
        file to write, with a line of JSON for each pair. Or, on `beir`, how well its vectors search that corpus.
        """
        format = Format.of(locals())
        if beir is not None:
            others = {
                "data": data,
                "documents": documents,
                "text_columns": text_columns,
                "minimal_pairs": minimal_pairs,
            }
            return self.evaluate_search(beir, format, predictions, **others, **options)
        if options:
            raise UserError(f"{flag(next(iter(options)))} does not apply to raw text or to minimal pairs")
        if (data is None) == (minimal_pairs is None):
            raise UserError("give either raw text or minimal_pairs to evaluate on")
        if minimal_pairs is None:
            if predictions is not None:
                raise UserError("--predictions goes with --minimal-pairs; raw text has no examples to list")
            return self.evaluate_text(Documents(data, documents, text_columns, format))
        if not hasattr(self, "score"):
            raise UserError(f"{self.folder} holds {self.noun}; --minimal-pairs needs a BERT or a GPT")
        if documents:
            raise UserError("--documents is for raw text, and does not go with --minimal-pairs")
        require_writable(predictions, minimal_pairs)
        pairs = read_minimal_pairs(minimal_pairs, Columns.of(text_columns, None, None, format=format))
        return judge(self.score, pairs, predictions)

    def attention(self, text: str, second: str | None = None) -> Attention:
        """The weights of every layer and head, on one text or on a pair."""
        network = self.network.in_jax("show its attention")
        if not isinstance(network.config, TransformerConfig):
            raise UserError(f"{self.folder} holds {self.noun}, with no attention to show")
        return stack_attention(network.module, network.params, self.tokenizer, self.length, text, second)

    def evaluate_text(self, paragraphs: Paragraphs) -> dict[str, Any]:
        raise UserError(f"{self.folder} holds {self.noun}, which raw text cannot score")

    def evaluate_search(
        self, beir: PathLike, format: Format, predictions: PathLike | None, rerank: Any = None, **options: Any
    ) -> dict[str, Any]:
        """`rerank` is a model, or what `tfm.load` takes. An option that is None was not given."""
        options = {name: value for name, value in options.items() if value is not None}
        if wrong := [name for name in options if name not in BeirConfig.names()]:
            raise UserError(f"{flag(wrong[0])} does not go with --beir")
        if self.scores_pairs:
            raise UserError(
                f"{self.folder} is a reranker; give a model of embeddings to search with, and it as --rerank"
            )
        collection, config = Collection(beir, format), BeirConfig(**options)
        reranker = rerank if rerank is None or isinstance(rerank, Model) else tfm.load(rerank)
        if reranker is not None and not reranker.scores_pairs:
            raise UserError(f"--rerank needs a model that gives one score to a pair, and {reranker.folder} does not")
        return evaluate_search(self.pooler, collection, config, reranker, predictions)

    def for_finetuning(self) -> Self:
        """With any tokens that only its tasks have."""
        return self

    def _layers(self, layers: Sequence[int]) -> tuple[int, ...]:
        depth, layers = self.network.config.layers, tuple(layers)
        if not layers or not all(-depth - 1 <= layer <= depth for layer in layers):
            raise UserError(f"--layers must be from {-depth - 1} to {depth} for this model, not {list(layers)}")
        return layers
