"""A trained translator: text in, text out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

from tfm.config import refuse_unknown
from tfm.data.datasets.shortlist import Shortlist
from tfm.data.markup import html_file
from tfm.data.markup.files import require_file_format, translated_file
from tfm.data.markup.inlines import Translate
from tfm.data.readers.documents import Paths
from tfm.data.readers.files import Format, Quoting
from tfm.data.readers.glossary import Glossary
from tfm.data.readers.languages import languages_in_prefix
from tfm.data.readers.pairs import located, open_pairs
from tfm.data.readers.unlabelled import Needs
from tfm.data.tokenizers.multilingual import Languages, require_multilingual
from tfm.data.tokenizers.protocol import TranslatorTokenizer
from tfm.decoding.hypotheses import Stop
from tfm.errors import UserError
from tfm.inference.attention import require_length
from tfm.inference.exports import Quantization
from tfm.inference.lines import Lines, Notice, Notify, as_lines, as_texts, show
from tfm.inference.model import Model, Provenance
from tfm.inference.predictions import require_writable, write_predictions
from tfm.inference.scoring import Score, as_score, scoring
from tfm.inference.tables import TableJob, TextColumns, answered, asks_for_table
from tfm.metrics.texts import kept_scores, score, sentence_chrf
from tfm.runtime.console import counted, warn
from tfm.runtime.outputs import require_output
from tfm.runtime.paths import PathLike, as_path, replacing
from tfm.tasks.translate.inspecting import source_ids, target_ids, translation_attention
from tfm.tasks.translate.limits import Limits
from tfm.tasks.translate.network import SearchConfig, SearchNetwork
from tfm.tasks.translate.outcomes import warn_of_unreadable
from tfm.tasks.translate.segmenting import Segmenter, Segmenting
from tfm.tasks.translate.texts import Keeping, TextOptions, TextTranslator
from tfm.tasks.translate.translations import Translation
from tfm.viz.attention import Attention

if TYPE_CHECKING:
    from tfm.runtime.devices import Params

KEPT_LANGUAGE_PAIRS = 8  # each has tables of the whole vocabulary


class Translator(Model):
    """Made by `tfm.load` and `tfm.train`."""

    noun = "a translator"
    trained_by = "translate"
    network: SearchNetwork

    def __init__(self, tokenizer: TranslatorTokenizer, network: SearchNetwork, provenance: Provenance) -> None:
        super().__init__(tokenizer, network, provenance)
        self.limits: Limits = network.limits
        self.segmenter = Segmenter(tokenizer, network.limits)
        self._texts = TextTranslator(network, self.segmenter)
        self._by_languages: dict[Languages, Self] = {}

    @classmethod
    def assemble(cls, tokenizer: Any, module: Any, params: Params, limits: Any, provenance: Provenance) -> Self:
        """With the shortlist in its folder, if there is one."""
        from tfm.tasks.translate.jax_network import JaxSearchNetwork  # imports JAX

        shortlist = Shortlist.load(as_path(provenance.folder))
        network = JaxSearchNetwork.of(provenance.folder, module, params, limits, tokenizer, shortlist)
        return cls(tokenizer, network, provenance)

    @staticmethod
    def draw_params(module: Any, key: Any) -> Params:
        from tfm.models.seq2seq import init_seq2seq  # imports JAX

        return init_seq2seq(module, key)

    def with_parts(self, tokenizer: Any, network: Any) -> Self:
        if len(tokenizer) != len(self.tokenizer):  # a shortlist knows only the pieces that it was counted with
            network = replace(network, shortlist=None)
        return super().with_parts(tokenizer, replace(network, tokenizer=tokenizer))

    def speaking(self, source_language: str | None, target_language: str | None) -> Self:
        """A model of many languages, such as NLLB, set to translate between these. None keeps one as it is."""
        if (languages := (source_language, target_language)) == (None, None):
            return self
        if languages not in self._by_languages:
            tokenizer = require_multilingual(self.tokenizer).speaking(*languages)
            if len(self._by_languages) == KEPT_LANGUAGE_PAIRS:
                del self._by_languages[next(iter(self._by_languages))]
            other = type(self)(tokenizer, self.network.speaking(tokenizer), self.provenance._replace(step=None))
            if tokenizer.languages != require_multilingual(self.tokenizer).languages:
                other.limits = other.limits._replace(languages=None)  # those of its training data
            self._by_languages[languages] = other
        return self._by_languages[languages]

    def translate(
        self,
        lines: Iterable[str] | Any,
        *,
        beam: int = 4,
        length_penalty: float = 1.0,
        batch_size: int | None = None,
        quantize: Literal["int8"] | None = None,
        stop: Stop | None = None,
        shortlist: bool = False,
        prefix: str | None = None,
        source_language: str | None = None,
        target_language: str | None = None,
        segment: Segmenting = "auto",
        markup: Keeping = "auto",
        glossary: Any = None,
        text_columns: TextColumns = None,
    ) -> Any:
        """A translation for each line, and a blank for a blank. `prefix` tells a T5 its task.

        A model of sentences gets a line one sentence at a time, unless `segment` says otherwise. Tags, placeholders
        and the terms of a `glossary` are kept. A table, such as a DataFrame, comes back with one more column.
        """
        speaking = self.speaking(source_language, target_language)
        job = speaking.translating(speaking.text_options(locals()), SearchConfig.of(locals()))
        if asks_for_table(lines, text_columns):
            return answered(lines, text_columns, job)
        return [text for (text,) in job.answer(as_texts(lines))]

    def translate_file(
        self,
        file: PathLike,
        out: PathLike,
        *,
        encoding: str | None = None,
        source_language: str | None = None,
        target_language: str | None = None,
        **options: Any,
    ) -> None:
        """Of HTML, Markdown, PO, XLIFF or SRT, in which only the text changes. The `options` are `translate`'s."""
        refuse_unknown(options, TextOptions, SearchConfig)
        require_output("--out", out, require_file_format(file).suffixes, [file, options.get("glossary")])
        speaking = self.speaking(source_language, target_language)
        text_options = speaking.text_options(options | {"encoding": encoding})
        content = speaking.translated_file(
            file, Format(encoding=encoding).encoding, text_options, SearchConfig.of(options)
        )
        with replacing(out) as new:
            new.write_bytes(content)

    def translating(self, options: TextOptions, config: SearchConfig) -> TableJob:
        config = replace(config, scores_tokens=False)

        def answer(lines: Lines[str]) -> list[tuple[str]]:
            return [(translations[0].text,) for translations in self.search_lines(lines, options, config)]

        return TableJob(self.needs(1), ["translation"], answer)

    def needs(self, texts: int) -> Needs:
        """Of a table's row: a source, or a source and its target."""
        names = [self.languages(None), ("source", "target"), ("src", "tgt"), ("source", "translation")]
        return Needs((texts,), [pair[:texts] for pair in names if pair])

    def search(
        self,
        lines: Iterable[str],
        *,
        beam: int = 4,
        n_best: int = 1,
        length_penalty: float = 1.0,
        batch_size: int | None = None,
        quantize: Literal["int8"] | None = None,
        stop: Stop | None = None,
        shortlist: bool = False,
        prefix: str | None = None,
        source_language: str | None = None,
        target_language: str | None = None,
        segment: Segmenting = "auto",
        markup: Keeping = "auto",
        glossary: Any = None,
        align: bool = False,
    ) -> list[list[Translation]]:
        """The `n_best` translations of each line, best first, with their confidence and perhaps their alignment."""
        speaking = self.speaking(source_language, target_language)
        return speaking.search_lines(lines, speaking.text_options(locals()), SearchConfig.of(locals()))

    def score(
        self,
        lines: Iterable[str | Sequence[str]] | Any,
        *,
        batch_size: int = 32,
        prefix: str | None = None,
        source_language: str | None = None,
        target_language: str | None = None,
        text_columns: TextColumns = None,
    ) -> Any:
        """For each source and target, the target's number of `tokens`, with </s>, and their `log_probability`.

        A line is a pair of strings, or one string with a tab between the two.
        """
        speaking = self.speaking(source_language, target_language)
        score = partial(speaking.score_lines, batch_size=batch_size, prefix=prefix)
        if asks_for_table(lines, text_columns):
            return answered(lines, text_columns, scoring(score, speaking.needs(2)))
        return score(lines)

    def score_lines(self, given: Iterable[Any], batch_size: int, prefix: str | None) -> list[Score]:
        lines = as_lines(given)
        pairs = [_as_pair(line, lines.place(index)) for index, line in enumerate(lines)]
        opening, end = self.segmenter.opening(prefix), self.tokenizer.end_id
        sources = self.tokenizer.encode_all([source for source, _ in pairs])
        targets = self.tokenizer.encode_targets([target for _, target in pairs])
        warn_of_unreadable(lines, zip(sources, targets, strict=True), self.network)
        encoded = {
            index: ([*opening, *sources[index], end], [*targets[index], end])
            for index, line in enumerate(lines)
            if not isinstance(line, str) or line.strip()
        }
        for index, (source, target) in encoded.items():
            require_length(source, self.network.config.max_length, f"source in {lines.place(index)}")
            require_length(target, self.network.config.max_length, f"target in {lines.place(index)}")
        scores = self.network.score(list(encoded.values()), batch_size)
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
        stop: Stop | None = None,
        shortlist: bool = False,
        prefix: str | None = None,
        source_language: str | None = None,
        target_language: str | None = None,
        segment: Segmenting = "auto",
        markup: Keeping = "auto",
        glossary: Any = None,
        predictions: PathLike | None = None,
    ) -> dict[str, Any]:
        """`bleu` and `chrf` with their signatures, and `examples`, on two aligned files or on pairs.

        `predictions` is a file to write, with a line of JSON for each pair.
        """
        require_writable(predictions, source, target, pairs, glossary)
        if (columns or languages) and pairs is None:
            raise UserError("--columns and --languages pick from a table of pairs; give it as --data")
        format = Format.of(locals())
        speaking = self.speaking(source_language, target_language)
        options, config = speaking.text_options(locals()), SearchConfig.of(locals())
        opened = open_pairs(source, target, pairs, columns, languages, format, expected=speaking.languages(prefix))
        if opened is None:
            raise UserError("give --source and --target, or --data, to evaluate on")
        given = list(located(opened))
        kept = [(file, line, pair) for file, line, pair in given if any(pair)]
        if not kept:
            raise UserError(f"there is no text in {opened}: the data is empty")
        if empty := [f"{file}, line {line}," for file, line, pair in given if not any(pair)]:
            warn(f"{empty[0]} has no text, and is skipped ({counted(len(empty), 'pair')} in all)")
        sources, references = zip(*(pair for _, _, pair in kept), strict=True)
        lines = Lines(sources, [f"{file}, line {line}," for file, line, _ in kept])
        config = replace(config, scores_tokens=predictions is not None)
        found = [best for (best,) in speaking.search_lines(lines, options, config)]
        write_predictions(predictions, (_review(*where, best) for where, best in zip(kept, found, strict=True)))
        texts = [translation.text for translation in found]
        return score(texts, references) | kept_scores(sources, texts, options.glossary)

    def attention(
        self,
        text: str,
        target: str | None = None,
        *,
        prefix: str | None = None,
        source_language: str | None = None,
        target_language: str | None = None,
    ) -> Attention:
        """The encoder's, the decoder's and the cross attention, as it writes `target`, or else its own translation."""
        network = self.network.in_jax("show its attention")
        speaking = self.speaking(source_language, target_language)
        source = source_ids(speaking.segmenter, text, prefix)
        written = target_ids(speaking.network, source, target)
        return translation_attention(network.module, network.params, self.tokenizer, source, written)

    def export(
        self,
        out: PathLike,
        *,
        format: Literal["ctranslate2", "huggingface"] = "ctranslate2",
        quantize: Quantization | None = None,
    ) -> None:
        """Writes a folder that `ctranslate2.Translator` loads, or for a published family, one for transformers."""
        self.network.in_jax("be exported again")
        from tfm.tasks.translate.exporting import export_translator  # imports JAX

        export_translator(self, out, format, quantize)

    def text_options(self, arguments: Mapping[str, Any]) -> TextOptions:
        """From those of a method's `arguments` that are its fields. It reads the glossary, in their `encoding`."""
        if (glossary := arguments.get("glossary")) is not None:
            format = Format(encoding=arguments.get("encoding"))
            glossary = Glossary.of(glossary, format, self.languages(arguments.get("prefix")))
        return TextOptions.of({**arguments, "glossary": glossary})

    def search_lines(self, given: Iterable[str], options: TextOptions, config: SearchConfig) -> list[list[Translation]]:
        self._require_shortlist(config)
        return self._texts.of_lines(as_texts(given), options, config)

    def translated_file(
        self, file: PathLike, encoding: str | None, options: TextOptions, config: SearchConfig
    ) -> bytes:
        if options.markup == "none":
            raise UserError(f"{file} would break unless its markup is kept; leave out --markup none")
        return translated_file(file, encoding, self._of_inlines(options, config))

    def translated_pages(self, pages: Lines[str], options: TextOptions, config: SearchConfig) -> list[str]:
        """Of HTML. A page gets a notice of each fault that any of its texts has."""
        notices: list[list[Notice]] = [[] for _ in pages]
        found = [
            html_file.translated(page, pages.place(index), self._of_inlines(options, config, notices[index].extend))
            for index, page in enumerate(pages)
        ]
        faults = [{notice.fault for notice in own} for own in notices]
        for fault in sorted(set().union(*faults)):
            pages.warn((fault in own for own in faults), fault)
        return found

    def _of_inlines(self, options: TextOptions, config: SearchConfig, notify: Notify = show) -> Translate:
        self._require_shortlist(config)
        config = replace(config, scores_tokens=False)
        return partial(self._texts.of_inlines, options=options, config=config, notify=notify)

    def _require_shortlist(self, config: SearchConfig) -> None:
        if config.shortlist and not self.network.has_shortlist:
            raise UserError(
                f"{self.folder} has no shortlist, which tfm train counts from its pairs; "
                "leave out --shortlist, or train a new run from it with --init"
            )

    def languages(self, prefix: Any) -> Sequence[str] | None:
        """Of its sources and its targets, if that prefix, its own, its training data or its tokenizer names them."""
        prefix = prefix if isinstance(prefix, str) and prefix else self.limits.prefix
        own: Any = getattr(self.tokenizer, "languages", (None, None))
        return languages_in_prefix(prefix) or self.limits.languages or (own if all(own) else None)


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
