"""A trained translator: text in, text out."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal

import jax
import numpy as np

from tfm.data import sentences
from tfm.data.datasets.shortlist import Shortlist
from tfm.data.readers.documents import Paths
from tfm.data.readers.files import Format, Quoting
from tfm.data.readers.model_input import as_lines
from tfm.data.readers.pairs import located, open_pairs
from tfm.data.tokenizers.protocol import TranslatorTokenizer
from tfm.data.tokenizers.sentence_piece import SentencePiece
from tfm.decoding.search import Stop
from tfm.errors import UserError
from tfm.inference.attention import encode, require_length, translation_attention
from tfm.inference.model import Model
from tfm.inference.own_block import check_decoding
from tfm.inference.predictions import require_writable, write_predictions
from tfm.inference.scoring import Score, as_score, score_translations
from tfm.inference.searcher import Limits, SearchConfig, Searcher
from tfm.inference.translations import Translation, best_ids, translations_of
from tfm.interop import ctranslate2
from tfm.metrics.translation import score, sentence_chrf
from tfm.models.seq2seq import Seq2Seq, init_seq2seq
from tfm.runtime.console import counted, say, warn
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike, as_path
from tfm.training.run import Checkpoint, Run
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
        check_decoding(module)
        self._searcher = Searcher(module, tokenizer, limits, shortlist)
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
    ) -> list[str]:
        """A translation for each line, and a blank for a blank. `prefix` tells a T5 its task."""
        config = SearchConfig(
            beam=beam,
            length_penalty=length_penalty,
            batch_size=batch_size,
            quantize=quantize,
            stop=stop,
            shortlist=shortlist,
        )
        found = self._search_lines(lines, prefix, config)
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
        return self._search_lines(lines, prefix, config)

    def score(
        self, lines: Iterable[str | Sequence[str]], *, batch_size: int = 32, prefix: str | None = None
    ) -> list[Score]:
        """For each source and target, the target's number of `tokens`, with </s>, and their `log_probability`.

        A line is a pair of strings, or one string with a tab between the two.
        """
        return self._score_from(1, as_lines(lines), batch_size, prefix)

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
        predictions: PathLike | None = None,
    ) -> dict[str, Any]:
        """`bleu` and `chrf` with their signatures, and `examples`, on two aligned files or on pairs.

        `predictions` is a file to write, with a line of JSON for each pair.
        """
        require_writable(predictions, source, target, pairs)
        if (columns or languages) and pairs is None:
            raise UserError("--columns and --languages pick from a table of pairs; give it as --data")
        format = Format(encoding=encoding, separator=separator, quoting=quoting)
        opened = open_pairs(source, target, pairs, columns, languages, format)
        if opened is None:
            raise UserError("give --source and --target, or --data, to evaluate on")
        given = list(located(opened))
        kept = [(file, line, pair) for file, line, pair in given if any(pair)]
        if not kept:
            raise UserError(f"there is no text in {opened}: the data is empty")
        if len(kept) < len(given):
            warn(f"skipped {counted(len(given) - len(kept), 'empty pair')}")
        sources, references = zip(*(pair for _, _, pair in kept), strict=True)
        config = SearchConfig(
            beam=beam,
            length_penalty=length_penalty,
            batch_size=batch_size,
            quantize=quantize,
            stop=stop,
            shortlist=shortlist,
        )
        found = [best for (best,) in self._search_lines(sources, prefix, config)]
        write_predictions(predictions, (_review(*where, best) for where, best in zip(kept, found, strict=True)))
        return score([translation.text for translation in found], references)

    def attention(self, text: str, target: str | None = None, *, prefix: str | None = None) -> Attention:
        """The encoder's, the decoder's and the cross attention, as it writes `target`, or else its own translation."""
        return translation_attention(self.module, self.params, self.tokenizer, *self._ids(text, target, prefix))

    def export(self, out: PathLike, *, format: Literal["ctranslate2", "huggingface"] = "ctranslate2") -> None:
        """Writes a folder that `ctranslate2.Translator` loads, or for a T5 or a Marian, one for transformers."""
        config, prefix = self.module.config, self._limits.prefix
        if format == "huggingface" and not isinstance(self.tokenizer, SentencePiece):
            from tfm.interop import huggingface  # it imports every published family, and translating needs none

            model = huggingface.Published(
                self._task, config, self.params, self.tokenizer, config.max_length, None, prefix
            )
            huggingface.write(as_path(out), model, self._overrides)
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
        return Limits(**run.settings()["limits"])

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

    def _search_lines(self, lines: Iterable[str], prefix: str | None, config: SearchConfig) -> list[list[Translation]]:
        if config.shortlist:
            self._require_shortlist()
        opening = self._prefix_ids(prefix)
        parts = self._encoded_parts(as_lines(lines), opening)
        self._warn_of_unknown([id for part in line for id in part] for line in parts)
        if split := sum(len(line) > 1 for line in parts):
            warn(
                f"{counted(split, 'line')} longer than the {self._limits.longest_source} tokens that this model was "
                "trained on: split, translated and joined again"
            )
        found = self._search(self.params, parts, opening, config)
        if unfinished := sum(not translations[0].finished for translations in found):
            warn(f"{counted(unfinished, 'translation')} reached the length limit unfinished")
        return found

    def _require_shortlist(self) -> None:
        if not self._searcher.shortlist:
            raise UserError(
                f"{self.folder} has no shortlist, which tfm train counts from its pairs; "
                "leave out --shortlist, or train a new run from it with --init"
            )

    def _score_from(self, first: int, lines: list[Any], batch_size: int, prefix: str | None) -> list[Score]:
        pairs = {
            n: _as_pair(line, n) for n, line in enumerate(lines, first) if not isinstance(line, str) or line.strip()
        }
        opening, end = self._prefix_ids(prefix), self.tokenizer.end_id
        sources = self.tokenizer.encode_all([source for source, _ in pairs.values()])
        targets = self.tokenizer.encode_targets([target for _, target in pairs.values()])
        self._warn_of_unknown([[*source, *target] for source, target in zip(sources, targets, strict=True)])
        encoded = [([*opening, *source, end], [*target, end]) for source, target in zip(sources, targets, strict=True)]
        for number, (source, target) in zip(pairs, encoded, strict=True):
            require_length(source, self.module.config.max_length, f"source in line {number}")
            require_length(target, self.module.config.max_length, f"target in line {number}")
        scores = score_translations(self._searcher.module, self.params, encoded, self.tokenizer.start_id, batch_size)
        found = dict(zip(pairs, scores, strict=True))
        return [found.get(number) or as_score(0, 0) for number in range(first, first + len(lines))]

    def _prefix_ids(self, given: str | None) -> list[int]:
        prefix = self._limits.prefix if given is None else given
        if prefix is None:
            warn(
                f"{self.folder} is told its task by a prefix, such as --prefix 'translate English to German:'; "
                "if the lines have theirs already, give --prefix ''"
            )
        return prefix_ids(self.tokenizer, prefix, self._limits.longest_source)

    def _warn_of_unknown(self, lines: Iterable[list[int]]) -> None:
        """A published vocabulary may lack whole scripts."""
        if count := sum(not self._unknown_ids.isdisjoint(ids) for ids in lines):
            warn(
                f"{counted(count, 'line')} with characters that this model's vocabulary lacks, and that it cannot read"
            )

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
        parts = self._encoded_parts(lines, opening)
        found = self._search(params, parts, opening, SearchConfig(beam=1, batch_size=64))
        return [translations[0].text for translations in found]

    def _encoded_parts(self, lines: Sequence[str], prefix: list[int]) -> list[list[list[int]]]:
        """The ids of each part of each line. A blank line has none, and only one that is too long has several."""
        capacity = self._limits.longest_source - len(prefix)

        def parts(line: str, ids: list[int]) -> list[list[int]]:
            if len(ids) < capacity:
                return [ids] if line else []
            return self.tokenizer.encode_all(
                sentences.split_to_fit(line, lambda x: len(self.tokenizer.encode(x)) < capacity)
            )

        lines = [line.strip() for line in lines]
        return list(map(parts, lines, self.tokenizer.encode_all(lines)))

    def _search(
        self, params: Params, lines: list[list[list[int]]], prefix: list[int], config: SearchConfig
    ) -> list[list[Translation]]:
        sources = [[*prefix, *ids, self.tokenizer.end_id] for parts in lines for ids in parts]
        found = iter(self._searcher(params, sources, config))
        return [translations_of([next(found) for _ in parts], self.tokenizer, config) for parts in lines]


def prefix_ids(tokenizer: TranslatorTokenizer, prefix: str | None, length: int) -> list[int]:
    """A prefix is words of its own, whether or not it ends with a space. `length` is the most tokens in a source."""
    if not isinstance(prefix, str | None):
        raise UserError(f"--prefix must be a string, not {prefix!r:.60}")
    ids = encode(tokenizer.encode_all, prefix, "prefix") if prefix and prefix.strip() else []
    if 2 * len(ids) > length:
        raise UserError(f"--prefix has {len(ids):,} tokens, over half of the {length} that a source may have")
    return ids


def _as_pair(line: Any, number: int) -> tuple[str, str]:
    texts = line.split("\t") if isinstance(line, str) else line
    if not isinstance(texts, list | tuple) or len(texts) != 2 or not all(isinstance(text, str) for text in texts):
        raise UserError(f"line {number} is not a source and its target, with one tab between them: {line!r:.60}")
    return texts[0].strip(), texts[1].strip()


def _review(file: str, line: int, pair: tuple[str, str], found: Translation) -> dict[str, Any]:
    source, reference = pair
    answers = {"expected": reference, "predicted": found.text, "score": found.confidence}
    quality = {"correct": found.text == reference, "chrf": sentence_chrf(found.text, reference)}
    return {"file": file, "line": line, "input": source} | answers | quality
