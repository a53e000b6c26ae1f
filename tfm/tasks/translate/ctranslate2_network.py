"""The `SearchNetwork` that CTranslate2 runs, from an export."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from tfm.data.tokenizers.multilingual import openings
from tfm.data.tokenizers.protocol import BARRED, TranslatorTokenizer, never_written
from tfm.data.tokenizers.sentence_piece import SentencePiece
from tfm.decoding.hypotheses import Hypotheses
from tfm.errors import first_line
from tfm.inference.exports import Engine
from tfm.inference.network import require_batch_size
from tfm.inference.scoring import Score, as_score
from tfm.runs.checksums import Damaged
from tfm.runs.spec import ModelSpec
from tfm.runtime import extras
from tfm.runtime.paths import PathLike, as_path
from tfm.runtime.workers import usable_cores
from tfm.tasks.translate.network import IdPair, SearchConfig

BATCH_SIZE, SHORTLIST_BATCH_SIZE = 32, 16  # each sentence scores the candidates of its whole batch
FEWEST_WORKERS, MOST_THREADS = 4, 4  # a core for each batch is quickest, and several for each answer one line sooner
FILES = ("model.bin", "config.json", "shared_vocabulary.json")
WHOLE: dict[str, Any] = {"max_input_length": 0}  # it would cut a long source in silence


@dataclass(frozen=True, eq=False)
class CTranslate2Network(Engine):
    library = "CTranslate2"
    tokenizer: TranslatorTokenizer

    @classmethod
    def open(cls, folder: PathLike, spec: ModelSpec, tokenizer: TranslatorTokenizer) -> Self:
        extras.require("ctranslate2", "ctranslate2", f"running {folder}")
        return cls(folder, spec.model, spec.limits, tokenizer)

    @property
    def has_shortlist(self) -> bool:
        return (as_path(self.folder) / "vmap.txt").exists()

    def speaking(self, tokenizer: TranslatorTokenizer) -> Self:
        return replace(self, tokenizer=tokenizer)

    def warm(self, config: SearchConfig) -> None:
        """Loads the engine."""
        self.search([[self.tokenizer.end_id]], config)

    def search(self, sources: list[list[int]], config: SearchConfig) -> list[Hypotheses]:
        if config.stop == "exact" and config.beam > 1:
            raise self.refusal("search with --stop exact")
        if not sources:
            return []
        limits = [self.limits.longest_translation(len(source), self.config.max_length) for source in sources]
        found = self._searched(sources, max(limits), config)
        for number, limit in enumerate(limits):  # it takes one limit for all
            if found[number].lengths.max() > limit:
                (found[number],) = self._searched([sources[number]], limit, config)
        if config.scores_tokens:
            self._score_tokens(sources, found, config)
        return found

    def score(self, pairs: Sequence[IdPair], batch_size: int) -> list[Score]:
        require_batch_size(batch_size)
        return [as_score(sum(values), len(values)) for values in self._log_probs(pairs, batch_size)]

    def attention(self, pairs: Sequence[IdPair]) -> list[Float[np.ndarray, "target source"]]:
        """It gives the weights only as it translates, so it is made to write each target."""
        if not pairs:
            return []
        results = self._translator().translate_batch(
            [self._source(source) for source, _ in pairs],
            [self._spelled(target) for _, target in pairs],
            max_batch_size=BATCH_SIZE,
            beam_size=1,
            min_decoding_length=0,
            max_decoding_length=max(len(target) for _, target in pairs),
            return_attention=True,
            **WHOLE,
        )
        found = []
        for (source, target), result in zip(pairs, results, strict=True):
            weights = np.zeros((len(target), len(source)), np.float32)  # it leaves out the end tokens
            for row, given in zip(weights, result.attention[0], strict=False):
                row[: len(given)] = given
            found.append(weights)
        return found

    def _searched(self, sources: list[list[int]], limit: int, config: SearchConfig) -> list[Hypotheses]:
        _, opening = openings(self.tokenizer)
        results = self._translator(config.quantize).translate_batch(
            list(map(self._source, sources)),
            [self._spelled(opening)] * len(sources) if opening else None,
            max_batch_size=config.batch_size or (SHORTLIST_BATCH_SIZE if config.shortlist else BATCH_SIZE),
            beam_size=config.beam,
            num_hypotheses=config.n_best,
            length_penalty=config.length_penalty,
            min_decoding_length=0,
            max_decoding_length=limit,
            use_vmap=config.shortlist,
            return_scores=True,
            return_end_token=True,
            **WHOLE,
        )
        return self._hypotheses(results, config.n_best)

    def _hypotheses(self, results: list[Any], n_best: int) -> list[Hypotheses]:
        """With zeros for the tokens' log-probabilities, which its search does not give."""
        spare = [n_best - len(result.hypotheses) for result in results]
        each = [pieces for result, n in zip(results, spare, strict=True) for pieces in result.hypotheses + [[]] * n]
        scores = np.array([result.scores + [-np.inf] * n for result, n in zip(results, spare, strict=True)])
        lengths = np.reshape(list(map(len, each)), scores.shape)
        places = np.arange(max(1, lengths.max()))
        ids = np.zeros((*scores.shape, len(places)), np.int32)
        ids[places < lengths[..., None]] = [self._ids[piece] for pieces in each for piece in pieces]
        lasts = np.take_along_axis(ids, lengths[..., None] - 1, axis=-1)[..., 0]
        finished = (lasts == self.tokenizer.end_id) | (lengths == 0)  # it writes nothing for a source with no text
        return list(map(Hypotheses, ids, np.zeros(ids.shape), lengths, scores, finished))

    def _score_tokens(self, sources: list[list[int]], found: list[Hypotheses], config: SearchConfig) -> None:
        """Writes each token's own log-probability into the hypotheses."""
        forced = len(openings(self.tokenizer)[1])
        each = [(source, one, rank) for source, one in zip(sources, found, strict=True) for rank in range(len(one.ids))]
        pairs = [(source, one.ids[rank, : one.lengths[rank]].tolist()) for source, one, rank in each]
        scored = self._log_probs(pairs, config.batch_size or BATCH_SIZE, config.quantize)
        for (_, one, rank), values in zip(each, scored, strict=True):
            one.log_probs[rank, forced : len(values)] = values[forced:]

    def _log_probs(self, pairs: Sequence[IdPair], batch_size: int, quantize: str | None = None) -> list[list[float]]:
        """It ends each target with </s> itself."""
        if not pairs:
            return []
        sources, end = [self._source(source) for source, _ in pairs], [self.tokenizer.end_id]
        targets = [self._spelled(target[:-1] if target[-1:] == end else target) for _, target in pairs]
        results = self._translator(quantize, scores=True).score_batch(
            sources, targets, max_batch_size=batch_size, **WHOLE
        )
        return [result.log_probs[: len(target)] for result, (_, target) in zip(results, pairs, strict=True)]

    def _source(self, ids: list[int]) -> list[str]:
        """The export of a model that was trained here adds </s> itself."""
        return self._spelled(ids[:-1] if isinstance(self.tokenizer, SentencePiece) else ids)

    def _spelled(self, ids: Sequence[int]) -> list[str]:
        return list(map(self._pieces.__getitem__, ids))

    @cached_property
    def _pieces(self) -> list[str]:
        return self.tokenizer.pieces(range(self.config.vocab_size))

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {piece: id for id, piece in enumerate(self._pieces)}

    def _translator(self, quantize: str | None = None, scores: bool = False) -> Any:
        """One that `scores` gives the run's own probabilities."""
        import ctranslate2

        # Label smoothing gives a share to pieces that are never written. In a published model they have next to none.
        unbars = scores and isinstance(self.tokenizer, SentencePiece)
        precision, cores = quantize or "default", usable_cores()
        if (precision, unbars) not in self.loaded:
            threads = min(MOST_THREADS, max(1, cores // FEWEST_WORKERS))
            options = {"compute_type": precision, "inter_threads": cores // threads, "intra_threads": threads}
            try:
                files = self._unbarred_files() if unbars else None
                self.loaded[precision, unbars] = ctranslate2.Translator(str(self.folder), files=files, **options)
            except (RuntimeError, ValueError, MemoryError) as error:
                raise Damaged(as_path(self.folder) / "model.bin", first_line(error)) from None
        return self.loaded[precision, unbars]

    def _unbarred_files(self) -> dict[str, bytes]:
        """With zeros for the bias by which an export bars those pieces. CTranslate2 cannot change a loaded weight."""
        files = {name: (as_path(self.folder) / name).read_bytes() for name in FILES}
        barring = np.where(never_written(self.tokenizer, self.config.vocab_size), BARRED, 0).astype("<f4").tobytes()
        return files | {"model.bin": files["model.bin"].replace(barring, bytes(len(barring)))}
