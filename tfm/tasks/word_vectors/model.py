"""Trained or imported word vectors: nearest words, analogies, and word2vec's text format."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from tfm.data.readers.documents import Paths, expand
from tfm.data.readers.examples import Columns, Example
from tfm.data.readers.files import Format, Quoting, is_path
from tfm.data.readers.records import is_in_memory
from tfm.data.tokenizers.lexicon import Lexicon, are_chinese, are_joined
from tfm.errors import UserError
from tfm.inference.model import Provenance, Read, require_format
from tfm.interop import word2vec
from tfm.metrics.correlations import correlations
from tfm.metrics.retrieval import unit_rows
from tfm.models.word_vectors import Vectors, VectorsConfig
from tfm.runs.spec import ModelSpec, TextLimits
from tfm.runtime.console import counted, quoted, warn
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike, as_path, for_users
from tfm.tasks.pretraining.model import Pretrained
from tfm.tasks.word_vectors.word_tests import is_analogies, read_analogies, read_similarities

LENGTH = 512  # words in a window; order and distance mean nothing to the model
COSINES_AT_ONCE = 2**24


class WordVectors(Pretrained):
    """Made by `tfm.load` and `tfm.pretrain`. `vectors["word"]` is one vector, and `"word" in vectors` asks for it."""

    noun = "word vectors"
    trained_by = "word2vec"

    @classmethod
    def from_file(cls, path: PathLike) -> Self:
        words, vectors = word2vec.read(path)
        lowercase = all(word == word.lower() for word in words)
        tokenizer = Lexicon(words, lowercase, are_chinese(words), are_joined(words))
        module = Vectors(VectorsConfig(vocab_size=len(tokenizer), width=vectors.shape[1]))
        params = _params(np.pad(vectors, ((1, 0), (0, 0))))
        return cls.assemble(tokenizer, module, params, TextLimits(LENGTH), Provenance(for_users(path)))

    @classmethod
    def read_params(cls, module: Vectors, spec: ModelSpec, read: Read) -> Params:
        """word2vec keeps its words' table, and GloVe the sum of its two."""
        config, glove = module.config, spec.task == "glove"
        names = ("words", "contexts") if glove else ("words",)
        shape = config.vocab_size, config.width + 1 if glove else config.width  # GloVe's last column is a bias
        tables = read(lambda _: {name: jnp.zeros(shape) for name in names})
        return _params(np.sum(list(tables.values()), axis=0)[:, : config.width])

    @property
    def words(self) -> list[str]:
        """The commonest first."""
        return list(self.tokenizer.words)

    @property
    def vectors(self) -> Float[np.ndarray, "words width"]:
        return np.asarray(self.params["params"]["embedding"]["table"])[1:]

    def __contains__(self, word: str) -> bool:
        return bool(self.tokenizer.find(word))

    def __getitem__(self, word: str) -> Float[np.ndarray, " width"]:
        return self.vectors[self._row(word)]

    def nearest(
        self, words: str | Iterable[str], minus: str | Iterable[str] = (), *, top_k: int = 10
    ) -> list[dict[str, Any]]:
        """The `{"word", "score"}` with the highest cosine to the sum of `words`, less `minus`; not those themselves."""
        added, taken = ([self._row(w) for w in ([x] if isinstance(x, str) else x)] for x in (words, minus))
        if top_k < 1 or not added + taken:
            raise UserError("give a word, and a --top-k of at least 1")
        if sorted(added) == sorted(taken):
            raise UserError("the words that are added and those that are taken away cancel out")
        cosines = self._units @ unit_rows(self._units[added].sum(axis=0) - self._units[taken].sum(axis=0))
        best = [row for row in np.argsort(-cosines)[: top_k + len(added + taken)] if row not in added + taken]
        return [{"word": self.tokenizer.words[row], "score": float(cosines[row])} for row in best[:top_k]]

    def analogy(self, a: str, b: str, c: str, *, top_k: int = 10) -> list[dict[str, Any]]:
        """`a` is to `b` as `c` is to these."""
        return self.nearest([b, c], a, top_k=top_k)

    def evaluate(  # type: ignore[override]
        self,
        data: Paths | Any,
        *,
        text_columns: Sequence[int | str] | None = None,
        label_column: int | str | None = None,
        header: bool | None = None,
        encoding: str | None = None,
        separator: str | None = None,
        quoting: Quoting = "auto",
    ) -> dict[str, Any]:
        """`spearman` on files of scored word pairs, and `accuracy` on files of analogies.

        Those with a word that has no vector are not among the `examples`, and are counted as `skipped`.
        """
        pairs: list[Example] = []
        analogies: list[Example] = []
        scores: dict[str, Any] = {}
        format = Format.of(locals())
        sources: list[Any] = [data] if is_in_memory(data) else expand(data)
        for source in sources:
            if is_path(source) and is_analogies(source, encoding):
                analogies += read_analogies(source, encoding)
            else:
                pairs += read_similarities(source, Columns.of(text_columns, label_column, header, format=format))
        known_pairs, known = ([e for e in some if all(w in self for w in e.texts)] for some in (pairs, analogies))
        if not known_pairs and not known:
            raise UserError(f"every example in {(pairs + analogies)[0].source} has a word that {self.folder} lacks")
        if known_pairs:
            a, b = self._units[[[self._row(word) for word in pair.texts] for pair in known_pairs]].swapaxes(0, 1)
            scores |= correlations(np.array([pair.label for pair in known_pairs]), np.sum(a * b, axis=1))
        if known:
            scores["accuracy"] = self._accuracy(np.array([[self._row(word) for word in e.texts] for e in known]))
        if skipped := [e for e in pairs + analogies if not all(word in self for word in e.texts)]:
            warn(
                f"{skipped[0].where()} has a word with no vector, so it is not scored "
                f"({counted(len(skipped), 'example')} in all): {quoted(' '.join(skipped[0].texts))}"
            )
        return scores | {"examples": len(known_pairs) + len(known), "skipped": len(skipped)}

    def export(self, out: PathLike, *, format: Literal["word2vec"] = "word2vec") -> None:
        """Writes the text file that gensim's `KeyedVectors.load_word2vec_format` reads."""
        require_format(self, format, "word2vec")
        word2vec.write(as_path(out), self.tokenizer.words, self.vectors)

    @cached_property
    def _units(self) -> np.ndarray:
        return unit_rows(self.vectors)

    def _row(self, word: str) -> int:
        if word not in self:
            raise UserError(f"{self.folder} has no vector for {word[:60]!r}")
        return self.tokenizer.find(word) - 1

    def _accuracy(self, analogies: np.ndarray) -> float:
        right, units = 0, self._units
        for some in np.array_split(analogies, min(len(analogies), len(analogies) * len(units) // COSINES_AT_ONCE + 1)):
            a, b, c, wanted = some.T
            cosines = (units[b] - units[a] + units[c]) @ units.T
            np.put_along_axis(cosines, some[:, :3], -np.inf, axis=1)
            right += int(np.sum(cosines.argmax(axis=1) == wanted))
        return 100 * right / len(analogies)


def _params(table: Any) -> Params:
    return {"params": {"embedding": {"table": table}}}
