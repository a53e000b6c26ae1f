"""A trained translator: text in, text out."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import numpy as np

from tfm.data import sentences
from tfm.data.readers.documents import Paths
from tfm.data.readers.files import Format, Quoting
from tfm.data.readers.pairs import open_pairs
from tfm.data.readers.text import as_lines
from tfm.data.tokenizers.sentence_piece import SentencePiece
from tfm.decoding.search import Hypotheses
from tfm.errors import UserError
from tfm.inference.attention import encode, padded, require_length, translation_attention
from tfm.inference.model import Model
from tfm.inference.own_block import check_decoding
from tfm.inference.searcher import Limits, SearchConfig, Searcher
from tfm.interop import ctranslate2
from tfm.metrics.translation import score
from tfm.models.seq2seq import Seq2Seq, init_seq2seq
from tfm.runtime.console import counted, warn
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike, as_path
from tfm.training.run import Checkpoint, Run
from tfm.viz.attention import Attention

# Byte pieces can spell anything, but a translation is one line, and safe to print.
_NOT_IN_A_LINE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_BROKEN = "the model gives no finite probabilities; its weights are broken"


@dataclass(frozen=True)
class Translation:
    text: str
    score: float  # what the search ranks by: log-probability / length ** length_penalty
    confidence: float  # the geometric mean of `probabilities`
    tokens: list[str]
    probabilities: list[float]
    finished: bool  # False if the length limit came before </s>


class Translator(Model):
    """Made by `tfm.load` and `tfm.train`."""

    _noun = "a translator"
    _task = "translate"

    def __init__(
        self, module: Seq2Seq, params: Params, tokenizer: SentencePiece, limits: Limits, folder: PathLike, preset: str
    ) -> None:
        super().__init__(module, params, tokenizer, limits, folder, preset)
        check_decoding(module)
        self._searcher = Searcher(module, tokenizer, limits)

    def translate(
        self,
        lines: Iterable[str],
        *,
        beam: int = 4,
        length_penalty: float = 1.0,
        batch_size: int = 32,
        quantize: Literal["int8"] | None = None,
    ) -> list[str]:
        """A translation for each line, and a blank for a blank."""
        found = self.search(lines, beam=beam, length_penalty=length_penalty, batch_size=batch_size, quantize=quantize)
        return [translations[0].text for translations in found]

    def search(
        self,
        lines: Iterable[str],
        *,
        beam: int = 4,
        n_best: int = 1,
        length_penalty: float = 1.0,
        batch_size: int = 32,
        quantize: Literal["int8"] | None = None,
    ) -> list[list[Translation]]:
        """The `n_best` translations of each line, best first, with their confidence."""
        config = SearchConfig(
            beam=beam, n_best=n_best, length_penalty=length_penalty, batch_size=batch_size, quantize=quantize
        )
        parts = [self._parts(line) for line in as_lines(lines)]
        if split := sum(len(line) > 1 for line in parts):
            warn(
                f"{counted(split, 'line')} longer than the {self._limits.longest_source} tokens that this model was "
                "trained on: split, translated and joined again"
            )
        found = self._search(self.params, parts, config)
        if unfinished := sum(not translations[0].finished for translations in found):
            warn(f"{counted(unfinished, 'translation')} reached the length limit unfinished")
        return found

    def evaluate(
        self,
        source: Paths | None = None,
        target: Paths | None = None,
        *,
        pairs: PathLike | Iterable[Any] | None = None,
        columns: Sequence[int | str] | None = None,
        languages: Sequence[str] | None = None,
        encoding: str | None = None,
        separator: str | None = None,
        quoting: Quoting = "auto",
        beam: int = 4,
        length_penalty: float = 1.0,
        batch_size: int = 32,
        quantize: Literal["int8"] | None = None,
    ) -> dict[str, Any]:
        """`bleu` and `chrf` with their signatures, and `examples`, on two aligned files or on pairs."""
        if (columns or languages) and pairs is None:
            raise UserError("--columns and --languages pick from a table of pairs; give it as --data")
        format = Format(encoding=encoding, separator=separator, quoting=quoting)
        opened = open_pairs(source, target, pairs, columns, languages, format)
        if opened is None:
            raise UserError("give --source and --target, or --data, to evaluate on")
        given = list(opened)
        kept = [pair for pair in given if any(pair)]
        if not kept:
            raise UserError(f"there is no text in {opened}: the data is empty")
        if len(kept) < len(given):
            warn(f"skipped {counted(len(given) - len(kept), 'empty pair')}")
        sources, references = zip(*kept, strict=True)
        return score(
            self.translate(sources, beam=beam, length_penalty=length_penalty, batch_size=batch_size, quantize=quantize),
            references,
        )

    def attention(self, text: str, target: str | None = None) -> Attention:
        """The encoder's, the decoder's and the cross attention, as it writes `target`, or else its own translation."""
        return translation_attention(self.module, self.params, self.tokenizer, *self._ids(text, target))

    def export(self, out: PathLike, *, format: Literal["ctranslate2"] = "ctranslate2") -> None:
        """Writes a folder that `ctranslate2.Translator` loads, with the SentencePiece model beside it."""
        self._require_format(format, "ctranslate2")
        if obstacles := ctranslate2.obstacles(self.module.config, list(self._overrides)):
            raise UserError(f"CTranslate2 cannot express a model with {' and '.join(obstacles)}")
        ctranslate2.write(as_path(out), self.module.config, self.params, self.tokenizer)

    @classmethod
    def _stored_params(cls, module: Seq2Seq, run: Run, checkpoint: Checkpoint) -> Params:
        return run.params(partial(init_seq2seq, module), checkpoint)

    @classmethod
    def _stored_limits(cls, run: Run) -> Limits:
        return Limits(**run.settings()["limits"])

    def _init(self, module: Seq2Seq, key: jax.Array) -> Params:
        return init_seq2seq(module, key)

    def _source_ids(self, text: str) -> list[int]:
        """Of a text that `translate` would not split."""
        ids = [*encode(self.tokenizer, text), self.tokenizer.end_id]
        require_length(ids, self._limits.longest_source)
        return ids

    def _ids(self, text: str, target: str | None) -> tuple[list[int], list[int]]:
        """With no `target`, the very ids that the search chose: its text, encoded again, might be split otherwise."""
        source = self._source_ids(text)
        if target is not None:
            ids = [*encode(self.tokenizer, target, "target"), self.tokenizer.end_id]
            require_length(ids, self.module.config.max_length, "target")
            return source, ids
        (found,) = self._searcher(self.params, [source], SearchConfig())
        return source, list(_best(found))

    def _explore(self, source: list[int], config: SearchConfig) -> tuple[dict[tuple[int, ...], float], tuple[int, ...]]:
        """The log-probability of each hypothesis that the search keeps at any step, and the one that it returns."""
        seen: list[Hypotheses] = []
        search = jax.jit(partial(self._searcher._plain, config=config, watch=seen.append))
        limits = np.array([self._searcher._limit(len(source))], np.int32)
        found = search(self.params, padded(source, self.module.config.max_length), limits)
        jax.effects_barrier()
        batches = [Hypotheses(*(np.asarray(x)[0] for x in batch)) for batch in (*seen, found)]
        log_probs = {
            tuple(ids[:length].tolist()): float(steps[:length].sum())
            for batch in batches
            for ids, steps, longest, score, _ in zip(*batch, strict=True)
            for length in range(1, longest + 1)
            if np.isfinite(score)
        }
        return log_probs, _best(batches[-1])

    def _greedy(self, params: Params, lines: Sequence[str]) -> list[str]:
        """With other weights, and with no warnings: a model in training often fails to finish."""
        params = jax.device_put(params, jax.local_devices()[0])
        found = self._search(params, [self._parts(line) for line in lines], SearchConfig(beam=1, batch_size=64))
        return [translations[0].text for translations in found]

    def _parts(self, line: str) -> list[str]:
        def fits(text: str) -> bool:
            return len(self.tokenizer.encode(text)) < self._limits.longest_source

        return sentences.split_to_fit(line.strip(), fits) if line.strip() else []

    def _search(self, params: Params, lines: list[list[str]], config: SearchConfig) -> list[list[Translation]]:
        encoded = self.tokenizer.encode_all([part for parts in lines for part in parts])
        found = iter(self._searcher(params, [[*ids, self.tokenizer.end_id] for ids in encoded], config))
        results = []
        for parts in lines:
            hypotheses = [next(found) for _ in parts]
            ranks = [rank for rank in range(config.n_best) if all(np.isfinite(h.scores[rank]) for h in hypotheses)]
            if not ranks:
                raise UserError(_BROKEN)
            results.append([self._joined(hypotheses, rank, config) for rank in ranks])
        return results

    def _joined(self, parts: list[Hypotheses], rank: int, config: SearchConfig) -> Translation:
        """The hypothesis of this rank in each part of a line, as one translation."""
        ids = [part.ids[rank, : part.lengths[rank]].tolist() for part in parts]
        log_probs = [value for part in parts for value in part.log_probs[rank, : part.lengths[rank]].tolist()]
        length = max(len(log_probs), 1)
        return Translation(
            text=sentences.join([_NOT_IN_A_LINE.sub(" ", self.tokenizer.decode(part)).strip() for part in ids]),
            score=sum(log_probs) / length**config.length_penalty,
            confidence=math.exp(sum(log_probs) / length),
            tokens=[piece for part in ids for piece in self.tokenizer.pieces(part)],
            probabilities=[math.exp(value) for value in log_probs],
            finished=all(part.finished[rank] for part in parts),
        )


def _best(found: Hypotheses) -> tuple[int, ...]:
    if not np.isfinite(found.scores[0]):
        raise UserError(_BROKEN)
    if not found.finished[0]:
        warn("the translation reached the length limit unfinished")
    return tuple(found.ids[0, : found.lengths[0]].tolist())
