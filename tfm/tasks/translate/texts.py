"""From a user's lines, or a file's inlines, to translations in which nothing but the language has changed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Literal

from tfm.config import Config
from tfm.data.markup.inlines import PLAIN, Inline, joined
from tfm.data.markup.literals import STRAY_MARK, has_literal
from tfm.data.markup.tags import TaggedLine, has_markup
from tfm.data.readers.glossary import Glossary
from tfm.decoding.hypotheses import Hypotheses
from tfm.errors import UserError
from tfm.inference.lines import Lines, Notify
from tfm.tasks.translate.aligning import Written, alignment_of, joined_alignments, word_links
from tfm.tasks.translate.attempts import Attempt, Attempter, Restored
from tfm.tasks.translate.drafts import Drafter, has_lost_a_number
from tfm.tasks.translate.holding import UNSPELLABLE, Spelling, with_held
from tfm.tasks.translate.network import SearchConfig, SearchNetwork
from tfm.tasks.translate.outcomes import Outcome, warn_of_faults
from tfm.tasks.translate.passages import CUT, LONGEST, Passage, passages_of, words_of
from tfm.tasks.translate.segmenting import Parts, Segmenter, Segmenting, Splitter
from tfm.tasks.translate.translations import Translation, of_parts, search_parts

Keeping = Literal["auto", "none"]


@dataclass(frozen=True, kw_only=True)
class TextOptions(Config):
    """How a text reaches the model, and what comes back beside its translation."""

    prefix: str | None = None
    segment: Segmenting = "auto"
    markup: Keeping = "auto"
    glossary: Glossary | None = None
    align: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.glossary and self.markup == "none":
            raise UserError("--glossary keeps its terms as markup is kept; leave out --markup none")


@dataclass(frozen=True)
class TextTranslator:
    network: SearchNetwork
    segmenter: Segmenter

    def __getstate__(self) -> dict[str, object]:
        """What it has cached cannot be pickled."""
        return {"network": self.network, "segmenter": self.segmenter}

    @cached_property
    def _spelling(self) -> Spelling:
        return Spelling(self.network.tokenizer)

    @cached_property
    def _drafter(self) -> Drafter:
        return Drafter(self.network.tokenizer, self._spelling)

    def of_lines(self, lines: Lines[str], options: TextOptions, config: SearchConfig) -> list[list[Translation]]:
        """A line that has nothing to keep goes to the model as it is."""
        split = self.segmenter.splitter(options.segment, options.prefix)
        plain, marked = {}, {}
        for number, line in enumerate(lines):
            instruction, text = split.instruction_of(line)
            has_breaks = "\n" in text and options.markup == "auto" and split.goes_singly(instruction)
            has_more = has_breaks or self._has_more_than_words(text, options)
            if has_more and (options.glossary or split.translates(instruction)):
                marked[number] = instruction, TaggedLine(text)
            else:
                plain[number] = instruction, text
        outcomes = dict(zip(plain, self._plain(list(plain.values()), split, options, config), strict=True))

        found = self._marked([(instruction, x.inlines) for instruction, x in marked.values()], split, options, config)
        for (number, (_, tagged)), outcome in zip(marked.items(), found, strict=True):
            ranks = zip(outcome.translations, outcome.inlines, strict=True)
            translations = [replace(translation, text=tagged.write(inlines)) for translation, inlines in ranks]
            outcomes[number] = outcome._replace(translations=translations)
        ordered = [outcomes[number] for number in range(len(lines))]
        warn_of_faults(lines, ordered, self.network)
        return [outcome.translations for outcome in ordered]

    def of_inlines(
        self, texts: list[list[Inline]], places: list[str], options: TextOptions, config: SearchConfig, notify: Notify
    ) -> list[list[Inline]]:
        """As a file's format asks. A text that the model leaves as it is comes back as it was given."""
        split = self.segmenter.splitter(options.segment, options.prefix)
        outcomes = self._marked([("", inlines) for inlines in texts], split, options, config)
        read = (_language(text) if outcome.sources else "" for text, outcome in zip(texts, outcomes, strict=True))
        warn_of_faults(Lines(read, places, notify=notify), outcomes, self.network)
        found = [outcome.inlines[0] for outcome in outcomes]
        return [old if _flattened(new) == _flattened(old) else new for old, new in zip(texts, found, strict=True)]

    def _has_more_than_words(self, text: str, options: TextOptions) -> bool:
        if options.markup == "none":
            return False
        has_term = options.glossary and any(options.glossary.terms_in(text))
        return bool(has_term) or has_markup(text) or has_literal(text) or self._spelling.lacks_any(text)

    def _plain(
        self, texts: Sequence[tuple[str, str]], split: Splitter, options: TextOptions, config: SearchConfig
    ) -> list[Outcome]:
        """Each text comes after its instruction to the model, which may be empty."""
        parts = [split.parts(instruction, [text]) for instruction, text in texts]
        found = search_parts(self.network.search, parts, config)
        outcomes = []
        for (instruction, text), own, hypotheses in zip(texts, parts, found, strict=True):
            translations = of_parts(hypotheses, self.network.tokenizer, config)
            if options.markup == "auto":
                translations = list(map(_without_marks, translations))
            is_lost = has_lost_a_number(text, translations[0].text) and split.translates(instruction)
            outcomes.append(Outcome(translations, own.ids, own.were_too_long, is_lost))
        if options.align:
            self._align([text for _, text in texts], parts, found, [outcome.translations for outcome in outcomes])
        return outcomes

    def _align(
        self, texts: list[str], parts: list[Parts], found: list[list[Hypotheses]], translations: list[list[Translation]]
    ) -> None:
        """Puts its alignment into each translation of each plain text."""
        asked = {}
        for number, text in enumerate(texts):
            for rank, translation in enumerate(translations[number] if len(text) <= LONGEST else ()):
                source, target = ([word.text for word in words_of(side)[0]] for side in (text, translation.text))
                asked[number, rank] = Written(parts[number], found[number], rank, source, target)
        every_links = word_links(self.network, list(asked.values()))
        for ((number, rank), written), links in zip(asked.items(), every_links, strict=True):
            alignment = alignment_of(written.source, written.target, links)
            translations[number][rank] = replace(translations[number][rank], alignment=alignment)

    def _marked(
        self, texts: Sequence[tuple[str, list[Inline]]], split: Splitter, options: TextOptions, config: SearchConfig
    ) -> list[Outcome]:
        if not texts:
            return []
        layouts = [list(passages_of(with_held(inlines, self._spelling, options.glossary))) for _, inlines in texts]
        passages = [[part for part in layout if isinstance(part, Passage)] for layout in layouts]
        instructions = [instruction for (instruction, _), some in zip(texts, passages, strict=True) for _ in some]
        attempter = Attempter(self.network, self._drafter, split, config)
        attempts = attempter.best([passage for some in passages for passage in some], instructions)
        results = iter(zip(attempts, attempter.restored(attempts, options.align), strict=True))
        each = zip(layouts, passages, strict=True)
        return [self._outcome(layout, [next(results) for _ in some], options, config) for layout, some in each]

    def _outcome(
        self,
        layout: list[Passage | list[Inline]],
        results: list[tuple[Attempt, list[Restored]]],
        options: TextOptions,
        config: SearchConfig,
    ) -> Outcome:
        """Joins the passages of one text, with what stood between them."""
        attempts = [attempt for attempt, _ in results]
        translations = of_parts([found for one in attempts for found in one.found], self.network.tokenizer, config)
        inlines = []
        for rank, translation in enumerate(translations):
            own = [ranks[rank] for _, ranks in results]
            waiting = iter(own)
            parts = (next(waiting).inlines if isinstance(part, Passage) else part for part in layout)
            inlines.append(list(chain.from_iterable(parts)))
            if options.align:
                translations[rank] = replace(translation, alignment=joined_alignments(one.alignment for one in own))
        languages = ((_language(one.draft.passage.inlines), _language(ranks[0].inlines)) for one, ranks in results)
        return Outcome(
            translations,
            [ids for one in attempts for ids in one.parts.ids],
            was_too_long=any(one.parts.were_too_long for one in attempts),
            lost_a_number=any(has_lost_a_number(*pair) for pair in languages),
            kept_a_word=any(one.node is UNSPELLABLE and one.text.isalpha() for one in inlines[0]),
            inlines=inlines,
        )


def _without_marks(translation: Translation) -> Translation:
    """A model that has learned to copy them may write one unasked."""
    text = STRAY_MARK.sub("", translation.text)
    return translation if text == translation.text else replace(translation, text=text.strip())


def _language(inlines: Sequence[Inline]) -> str:
    return " ".join(inline.text for inline in inlines if inline.kind == "text")


def _flattened(inlines: Sequence[Inline]) -> list[Inline]:
    """Without what translating has marked in its text."""
    return joined(Inline("text", one.text) if one.kind in PLAIN else one for one in inlines if one != CUT)
