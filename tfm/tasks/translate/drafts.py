"""The ways to show a passage to a model, so that what it holds can be found again in the translation."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, cycle, pairwise
from typing import Any, NamedTuple

import regex

from tfm.data.markup.inlines import nested
from tfm.data.markup.literals import MARKS, PLACEHOLDER, TERM_END, TERM_START, has_unnamed
from tfm.data.markup.tags import TAG
from tfm.data.sentences import SPACED_LETTER
from tfm.data.tokenizers.protocol import SPACE
from tfm.tasks.translate.holding import Spelling
from tfm.tasks.translate.passages import Passage, Word, words_of

# Published models copy a code or a number far more surely than any sign, or any word that they might translate.
CODES = "X{}", "47{}1"
_DIGIT = regex.compile(r"\d")
_INVENTED = regex.compile(f"(?:{TAG.pattern}|{PLACEHOLDER.pattern})")


class Draft(NamedTuple):
    """A passage as the model gets it."""

    passage: Passage
    words: list[Word]  # those of the passage, with its tags if the model knows them
    shown: list[str]  # for each word
    sought: dict[int, str]  # what stands for each held word in the translation, by its number
    cuts: Sequence[int] = ()  # the words before which it is cut into texts that are translated apart
    has_tags: bool = False

    @property
    def texts(self) -> list[str]:
        gaps = (" " if word.gap or self.runs_on(number) else "" for number, word in enumerate(self.words))
        parts = [gap + shown for gap, shown in zip(gaps, self.shown, strict=True)]
        return ["".join(parts[start:end]).strip() for start, end in pairwise([0, *self.cuts, len(parts)])]

    @property
    def unnamed(self) -> list[int]:
        """The words that must stay in their order."""
        return [n for n in self.sought if any(map(has_unnamed, self.words[n].held))]

    def runs_on(self, number: int) -> bool:
        """Whether a stand-in and a word would be one word here, as in "file%s", unless a space parts them."""
        if not number or self.words[number].gap or not (self.words[number].held or self.words[number - 1].held):
            return False
        return bool(SPACED_LETTER.match(self.shown[number]) and SPACED_LETTER.match(self.shown[number - 1][-1]))

    def read(self, translation: str) -> tuple[list[Word], dict[int, int]]:
        """Its words, and which of them each held word became. Stand-ins and markup that it has to spare are dropped."""
        waiting = defaultdict(list)
        for number, text in reversed(self.sought.items()):
            waiting[text.lower()].append(number)
        terms = {text.lower() for number, text in self.sought.items() if self.words[number].text == text}
        words: list[Word] = []
        places, end, gap = {}, 0, ""
        for match in self._pattern().finditer(translation):
            key = match[0].lower()
            if not waiting[key] and key in terms and not _INVENTED.fullmatch(match[0]):
                continue
            before, gap = words_of(gap + translation[end : match.start()])
            words += before
            end = match.end()
            if waiting[key]:
                places[number := waiting[key].pop()] = len(words)
                held = self.words[number].held
                if not words and held[0].kind == "term" and match[0] == held[0].text[0].upper() + held[0].text[1:]:
                    held = (held[0]._replace(text=match[0]),)
                words.append(Word(gap, match[0], held))
                gap = ""
            else:
                gap = "" if translation[end : end + 1].isspace() else gap
        return words + words_of(gap + translation[end:])[0], places

    def faults(self, translation: str) -> int:
        """How far it is from needing no repair."""
        words, places = self.read(translation)
        tags = [inline for word in words for inline in word.held if inline.kind in ("open", "close")]
        if self.has_tags and (len(places) < len(self.sought) or nested(tags, "mark") != tags):
            return len(self.words) + 1
        return len(self.sought) - len(places) + (not self.is_in_order(places))

    def is_in_order(self, places: dict[int, int]) -> bool:
        found = [places[number] for number in self.unnamed if number in places]
        return found == sorted(found)

    def _pattern(self) -> regex.Pattern:
        """A term must be whole words. A stand-in may have become part of one."""
        each = []
        for number, text in sorted(self.sought.items(), key=lambda item: -len(item[1])):
            is_term = self.words[number].held[0].kind == "term" and self.words[number].text == text
            edge = SPACED_LETTER.pattern if is_term else r"\d"
            before = f"(?<!{edge})" if regex.match(edge, text[0]) else ""
            after = f"(?!{edge})" if regex.match(edge, text[-1]) else ""
            each.append(f"{before}(?i:{regex.escape(text)}){after}")
        return regex.compile("|".join([*dict.fromkeys(each), _INVENTED.pattern]))


class Drafter:
    def __init__(self, tokenizer: Any, spelling: Spelling) -> None:
        self._spelling = spelling
        self._pieces = set(tokenizer.pieces(range(len(tokenizer)))) - set(tokenizer.pieces(tokenizer.ids_of("control")))
        self._has_marks = SPACE + TERM_START in self._pieces

    def drafts(self, passage: Passage) -> Iterator[Draft]:
        """The likeliest to give a good translation comes first."""
        if native := self._native(passage):
            yield native
        yield self._with_stand_ins(passage, MARKS if self._has_marks else CODES[0], shows_terms=True)
        if any(word.held for word in passage.words):
            yield self._with_stand_ins(passage, MARKS[::-1] if self._has_marks else CODES[1], shows_terms=False)

    def _native(self, passage: Passage) -> Draft | None:
        """With its markup left in, if each tag and placeholder is a piece of the vocabulary."""
        inlines = [inline for inline in passage.inlines if inline.kind != "text"]
        is_known = all(_INVENTED.fullmatch(inline.text) and inline.text in self._pieces for inline in inlines)
        if not inlines or not is_known:
            return None
        words, gap = [], ""
        for inline in passage.inlines:
            if inline.kind == "text":
                found, gap = words_of(inline.text)
                words += found
            else:
                words.append(Word(gap, inline.text, (inline,)))
                gap = ""
        sought = {number: word.text for number, word in enumerate(words) if word.held}
        return Draft(
            passage._replace(markup=[]), words, [word.text for word in words], sought, (), bool(passage.markup)
        )

    def _with_stand_ins(self, passage: Passage, form: str | Sequence[str], shows_terms: bool) -> Draft:
        """If it `shows_terms`, a term's translation is put in the source, so that the sentence is made to fit it."""
        language = "".join(word.gap + word.text for word in passage.words if not word.held).lower()
        codes = map(form.format, count(1)) if isinstance(form, str) else cycle(form)
        stand_ins = (code for code in codes if code.lower() not in language)
        shown, sought = [word.text for word in passage.words], {}
        for number, word in enumerate(passage.words):
            if word.held and shows_terms and word.held[0].kind == "term" and not self._spelling.lacks_any(word.text):
                sought[number] = word.text
                space = " " if SPACED_LETTER.match(word.text) else ""
                shown[number] = f"{TERM_START}{space}{word.text}{TERM_END}" if self._has_marks else word.text
            elif word.held:
                shown[number] = sought[number] = next(stand_ins)
        return Draft(passage, passage.words, shown, sought)


def in_order(draft: Draft) -> Draft:
    """Cut after each placeholder that takes the next argument, so that no two of them can change places."""
    cuts = []
    for number, following in pairwise(draft.unnamed):
        while number + 1 < following and not draft.words[number + 1].gap and not draft.words[number + 1].text.isalpha():
            number += 1
        cuts.append(number + 1)
    return draft._replace(cuts=cuts)


def has_lost_a_number(source: str, translation: str) -> bool:
    return bool(_numbers(source) - _numbers(translation)) if _DIGIT.search(source) else False


def _numbers(text: str) -> Counter[str]:
    """Whatever parts their thousands or their decimals."""
    found = regex.findall(r"\d+(?:[.,'’\s]\d{3}(?!\d))*", text)
    return Counter("".join(str(int(digit)) for digit in regex.findall(r"\d", number)).lstrip("0") for number in found)
