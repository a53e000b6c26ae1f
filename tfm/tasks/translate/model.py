"""A trained translator: text in, text out."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal

import jax
import numpy as np

from tfm.data.datasets.shortlist import Shortlist
from tfm.data.readers.documents import Paths
from tfm.data.readers.files import Format, Quoting
from tfm.data.readers.languages import languages_in_prefix
from tfm.data.readers.pairs import located, open_pairs
from tfm.data.tokenizers.pipeline import T5Pipeline
from tfm.data.tokenizers.protocol import UNKNOWN_MARK, TranslatorTokenizer
from tfm.data.tokenizers.sentence_piece import SentencePiece
from tfm.decoding.search import Stop
from tfm.errors import UserError
from tfm.inference.attention import encode, require_length, translation_attention
from tfm.inference.lines import Lines, as_lines, as_texts
from tfm.inference.model import Model
from tfm.inference.predictions import require_writable, write_predictions
from tfm.inference.scoring import Score, as_score, score_translations
from tfm.interop import ctranslate2
from tfm.metrics.translation import score, sentence_chrf
from tfm.models.seq2seq import Seq2Seq, init_seq2seq
from tfm.runs.folder import Checkpoint, Run
from tfm.runtime.console import counted, say, warn
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike, as_path
from tfm.tasks.translate.limits import Limits, stored_limits
from tfm.tasks.translate.searcher import SearchConfig, Searcher
from tfm.tasks.translate.segmenting import Parts, Segmenter, Segmenting
from tfm.tasks.translate.translations import Translation, best_ids, translations_of
from tfm.viz.attention import Attention

# Target tokens for each source token, when the training pairs are not known. A translation may have twice as many.
PUBLISHED_RATIO = 1.25


class Translator(Model):
    """Made by `tfm.load` and `tfm.train`."""

    _noun = "a translator"
    _task = "translate"

    def __init__(
        self,
        module: Seq2Seq,
        params: Params,
        tokenizer: TranslatorTokenizer,
        limits: Limits,
        folder: PathLike,
        preset: str,
        shortlist: Shortlist | None = None,
    ) -> None:
        super().__init__(module, params, tokenizer, limits, folder, preset)
        self._searcher = Searcher(module, tokenizer, limits, shortlist)
        self._segmenter = Segmenter(tokenizer, limits, is_told_its_task=isinstance(tokenizer, T5Pipeline))
        self._unknown_ids = set(tokenizer.ids_of("unknown"))

    def translate(
        self,
        lines: Iterable[str],
        *,
        beam: int = 4,
        length_penalty: float = 1.0,
        batch_size: int | None = None,
        quantize: Literal["int8"] | None = None,
        stop: Stop = "exact",
        shortlist: bool = False,
        prefix: str | None = None,
        segment: Segmenting = "auto",
    ) -> list[str]:
        """A translation for each line, and a blank for a blank. `prefix` tells a T5 its task.

        A model of sentences gets a line one sentence at a time, unless `segment` says otherwise.
        """
        config = SearchConfig(
            beam=beam,
            length_penalty=length_penalty,
            batch_size=batch_size,
            quantize=quantize,
            stop=stop,
            shortlist=shortlist,
        )
        found = self._search_lines(lines, prefix, segment, config)
        return [translations[0].text for translations in found]

    def search(
        self,
        lines: Iterable[str],
        *,
        beam: int = 4,
        n_best: int = 1,
        length_penalty: float = 1.0,
        batch_size: int | None = None,
        quantize: Literal["int8"] | None = None,
        stop: Stop = "exact",
        shortlist: bool = False,
        prefix: str | None = None,
        segment: Segmenting = "auto",
    ) -> list[list[Translation]]:
        """The `n_best` translations of each line, best first, with their confidence."""
        config = SearchConfig(
            beam=beam,
            n_best=n_best,
            length_penalty=length_penalty,
            batch_size=batch_size,
            quantize=quantize,
            stop=stop,
            shortlist=shortlist,
        )
        return self._search_lines(lines, prefix, segment, config)

    def score(
        self, lines: Iterable[str | Sequence[str]], *, batch_size: int = 32, prefix: str | None = None
    ) -> list[Score]:
        """For each source and target, the target's number of `tokens`, with </s>, and their `log_probability`.

        A line is a pair of strings, or one string with a tab between the two.
        """
        lines = as_lines(lines)
        pairs = [_as_pair(line, lines.place(index)) for index, line in enumerate(lines)]
        opening, end = self._prefix_ids(prefix), self.tokenizer.end_id
        sources = self.tokenizer.encode_all([source for source, _ in pairs])
        targets = self.tokenizer.encode_targets([target for _, target in pairs])
        self._warn_of_unknown(lines, zip(sources, targets, strict=True))
        encoded = {
            index: ([*opening, *sources[index], end], [*targets[index], end])
            for index, line in enumerate(lines)
            if not isinstance(line, str) or line.strip()
        }
        for index, (source, target) in encoded.items():
            require_length(source, self.module.config.max_length, f"source in {lines.place(index)}")
            require_length(target, self.module.config.max_length, f"target in {lines.place(index)}")
        module, start = self._searcher.module, self.tokenizer.start_id
        scores = score_translations(module, self.params, list(encoded.values()), start, batch_size)
        found = dict(zip(encoded, scores, strict=True))
        return [found.get(index) or as_score(0, 0) for index in range(len(lines))]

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
        batch_size: int | None = None,
        quantize: Literal["int8"] | None = None,
        stop: Stop = "exact",
        shortlist: bool = False,
        prefix: str | None = None,
        segment: Segmenting = "auto",
        predictions: PathLike | None = None,
    ) -> dict[str, Any]:
        """`bleu` and `chrf` with their signatures, and `examples`, on two aligned files or on pairs.

        `predictions` is a file to write, with a line of JSON for each pair.
        """
        require_writable(predictions, source, target, pairs)
        if (columns or languages) and pairs is None:
            raise UserError("--columns and --languages pick from a table of pairs; give it as --data")
        format = Format(encoding=encoding, separator=separator, quoting=quoting)
        expected = languages_in_prefix(prefix or self._limits.prefix) or self._limits.languages
        opened = open_pairs(source, target, pairs, columns, languages, format, expected=expected)
        if opened is None:
            raise UserError("give --source and --target, or --data, to evaluate on")
        given = list(located(opened))
        kept = [(file, line, pair) for file, line, pair in given if any(pair)]
        if not kept:
            raise UserError(f"there is no text in {opened}: the data is empty")
        if empty := [f"{file}, line {line}," for file, line, pair in given if not any(pair)]:
            warn(f"{empty[0]} has no text, and is skipped ({counted(len(empty), 'pair')} in all)")
        sources, references = zip(*(pair for _, _, pair in kept), strict=True)
        config = SearchConfig(
            beam=beam,
            length_penalty=length_penalty,
            batch_size=batch_size,
            quantize=quantize,
            stop=stop,
            shortlist=shortlist,
        )
        lines = Lines(sources, [f"{file}, line {line}," for file, line, _ in kept])
        found = [best for (best,) in self._search_lines(lines, prefix, segment, config)]
        write_predictions(predictions, (_review(*where, best) for where, best in zip(kept, found, strict=True)))
        return score([translation.text for translation in found], references)

    def attention(self, text: str, target: str | None = None, *, prefix: str | None = None) -> Attention:
        """The encoder's, the decoder's and the cross attention, as it writes `target`, or else its own translation."""
        return translation_attention(self.module, self.params, self.tokenizer, *self._ids(text, target, prefix))

    def export(self, out: PathLike, *, format: Literal["ctranslate2", "huggingface"] = "ctranslate2") -> None:
        """Writes a folder that `ctranslate2.Translator` loads, or for a T5 or a Marian, one for transformers."""
        config, prefix = self.module.config, self._limits.prefix
        if format == "huggingface" and not isinstance(self.tokenizer, SentencePiece):
            from tfm.interop.huggingface.folders import (  # slow to import
                Published,
                write_published,
            )

            model = Published(self._task, config, self.params, self.tokenizer, config.max_length, None, prefix)
            write_published(as_path(out), model, self._overrides)
        else:
            self._require_format(format, "ctranslate2")
            if obstacles := ctranslate2.obstacles(config, self._overrides):
                raise UserError(f"CTranslate2 cannot express a model with {' and '.join(obstacles)}")
            ctranslate2.write(as_path(out), config, self.params, self.tokenizer, self._searcher.shortlist)
        if prefix:
            say(f"other libraries do not add the prefix: there, start each source with {prefix.strip() + ' '!r}")

    @classmethod
    def _stored_params(cls, module: Seq2Seq, run: Run, checkpoint: Checkpoint) -> Params:
        return run.params(partial(init_seq2seq, module), checkpoint)

    @classmethod
    def _stored_limits(cls, run: Run) -> Limits:
        return stored_limits(run)

    @classmethod
    def _published_limits(cls, published: Any) -> Limits:
        return Limits(published.length, PUBLISHED_RATIO, published.prefix)

    @classmethod
    def _stored_extras(cls, run: Run) -> dict[str, Any]:
        return {"shortlist": Shortlist.load(run.folder)}

    @property
    def _extras(self) -> dict[str, Any]:
        return {"shortlist": self._searcher.shortlist} if self._searcher.shortlist else {}

    def _init(self, module: Seq2Seq, key: jax.Array) -> Params:
        return init_seq2seq(module, key)

    def _search_lines(
        self, given: Iterable[str], prefix: str | None, segment: Segmenting, config: SearchConfig
    ) -> list[list[Translation]]:
        if config.shortlist:
            self._require_shortlist()
        lines, opening = as_texts(given), self._prefix_ids(prefix)
        parts = self._parts(lines, prefix, segment, opening)
        self._warn_of_unknown(lines, (line.ids for line in parts))
        lines.warn(
            (line.were_too_long for line in parts),
            f"passes the {self._limits.longest_source} tokens that this model was trained on, so it is split, "
            "translated and joined again",
        )
        found = self._search(self.params, parts, opening, config)
        lines.warn((not best.finished for best, *_ in found), "has a translation that the length limit cut short")
        unknown = set(self.tokenizer.pieces(sorted(self._unknown_ids)))
        lines.warn(
            (not unknown.isdisjoint(best.tokens) for best, *_ in found),
            f"has {UNKNOWN_MARK} in its translation, for characters that this model cannot write",
        )
        return found

    def _require_shortlist(self) -> None:
        if not self._searcher.shortlist:
            raise UserError(
                f"{self.folder} has no shortlist, which tfm train counts from its pairs; "
                "leave out --shortlist, or train a new run from it with --init"
            )

    def _prefix_ids(self, given: str | None) -> list[int]:
        prefix = self._limits.prefix if given is None else given
        if prefix is None:
            warn(
                f"{self.folder} is told its task by a prefix, such as --prefix 'translate English to German:'; "
                "if the lines have theirs already, give --prefix ''"
            )
        return prefix_ids(self.tokenizer, prefix, self._limits.longest_source)

    def _warn_of_unknown(self, lines: Lines[Any], parts: Iterable[Iterable[list[int]]]) -> None:
        """A published vocabulary may lack whole scripts."""
        affected = (any(not self._unknown_ids.isdisjoint(ids) for ids in some) for some in parts)
        lines.warn(affected, "has characters that this model's vocabulary lacks, and that it cannot read")

    def _source_ids(self, text: str, prefix: str | None = None) -> list[int]:
        """Of a text that `translate` would not split."""
        ids = [*self._prefix_ids(prefix), *encode(self.tokenizer.encode_all, text), self.tokenizer.end_id]
        require_length(ids, self._limits.longest_source)
        return ids

    def _ids(self, text: str, target: str | None, prefix: str | None = None) -> tuple[list[int], list[int]]:
        """With no `target`, the very ids that the search chose: its text, encoded again, might be split otherwise."""
        source = self._source_ids(text, prefix)
        if target is not None:
            ids = [*encode(self.tokenizer.encode_targets, target, "target"), self.tokenizer.end_id]
            require_length(ids, self.module.config.max_length, "target")
            return source, ids
        (found,) = self._searcher(self.params, [source], SearchConfig())
        return source, list(best_ids(found))

    def _explore(self, source: list[int], config: SearchConfig) -> tuple[dict[tuple[int, ...], float], tuple[int, ...]]:
        """The log-probability of each hypothesis that the search keeps at any step, and the one that it returns."""
        steps = self._searcher.watched(self.params, source, config)
        log_probs = {
            tuple(ids[:length].tolist()): float(each[:length].sum())
            for hypotheses in steps
            for ids, each, longest, score, _ in zip(*hypotheses, strict=True)
            for length in range(1, longest + 1)
            if np.isfinite(score)
        }
        return log_probs, best_ids(steps[-1])

    def _greedy(self, params: Params, lines: Sequence[str]) -> list[str]:
        """With other weights, and with no warnings: a model in training often fails to finish."""
        params = jax.device_put(params, jax.local_devices()[0])
        opening = self._prefix_ids(None)
        parts = self._parts(lines, None, "auto", opening)
        found = self._search(params, parts, opening, SearchConfig(beam=1, batch_size=64))
        return [translations[0].text for translations in found]

    def _parts(self, lines: Sequence[str], prefix: str | None, segment: Segmenting, opening: list[int]) -> list[Parts]:
        prefix = self._limits.prefix if prefix is None else prefix
        return self._segmenter(lines, segment, prefix, self._limits.longest_source - len(opening))

    def _search(
        self, params: Params, lines: list[Parts], prefix: list[int], config: SearchConfig
    ) -> list[list[Translation]]:
        sources = [[*prefix, *ids, self.tokenizer.end_id] for parts in lines for ids in parts.ids]
        found = iter(self._searcher(params, sources, config))
        return [translations_of([next(found) for _ in parts.ids], self.tokenizer, config) for parts in lines]


def prefix_ids(tokenizer: TranslatorTokenizer, prefix: str | None, length: int) -> list[int]:
    """A prefix is words of its own, whether or not it ends with a space. `length` is the most tokens in a source."""
    if not isinstance(prefix, str | None):
        raise UserError(f"--prefix must be a string, not {prefix!r:.60}")
    ids = encode(tokenizer.encode_all, prefix, "prefix") if prefix and prefix.strip() else []
    if 2 * len(ids) > length:
        raise UserError(f"--prefix has {len(ids):,} tokens, over half of the {length} that a source may have")
    return ids


def _as_pair(line: Any, place: str) -> tuple[str, str]:
    if isinstance(line, str) and not line.strip():
        return "", ""
    texts = line.split("\t") if isinstance(line, str) else line
    if not isinstance(texts, list | tuple) or len(texts) != 2 or not all(isinstance(text, str) for text in texts):
        raise UserError(f"{place} is not a source and its target, with one tab between them: {line!r:.60}")
    return texts[0].strip(), texts[1].strip()


def _review(file: str, line: int, pair: tuple[str, str], found: Translation) -> dict[str, Any]:
    source, reference = pair
    answers = {"expected": reference, "predicted": found.text, "score": found.confidence}
    quality = {"correct": found.text == reference, "chrf": sentence_chrf(found.text, reference)}
    return {"file": file, "line": line, "input": source} | answers | quality
