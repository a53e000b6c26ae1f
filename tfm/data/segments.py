"""The sentences of a line, for a translator to take one at a time.

A sentence that is cut in two is translated badly, so this is warier than `sentences.cut_sentences`, whose cuts only
say where a row of pretraining may end.
"""

from collections.abc import Iterable

import regex

# A full stop, or its like in any script, with the marks that close behind it. Only a wide one needs no space after it.
_CLOSERS = r"""["'”“’‘»«\p{Pe}]"""
_END = regex.compile(rf"(?<![\p{{STerm}}…])[\p{{STerm}}…]++{_CLOSERS}*+(?: »)?\s+|[。！？｡]++[”’\p{{Pe}}]*+")
_LAST_WORDS = regex.compile(r"(?:(\p{L}+) )?([\p{L}\p{N}.-]*)$", regex.REVERSE)
_FIRST_WORD = regex.compile(r"\W*(\w*)")
_INITIALS = regex.compile(r"(?:\p{L}{1,2}\.-?)+\p{L}|\p{Ll}")  # u.s, e.g and j
_LONGEST_ABBREVIATION = 4  # letters, of one that is in no list below
_NEAR = 40  # characters on each side that decide whether a mark ends a sentence


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Abbreviations that stand before a name, those that stand before a number, and those that may also end a sentence.
_TITLES = _words("""
    mr mrs ms messrs dr drs prof rev hon gen col lt sgt capt cpl maj adm cmdr det insp supt sen rep gov pres fr mt ft
    vs cf viz bzw vgl sog ggf inkl evtl hr dipl ing mme mlle mgr sra srta dra sig dott
""")
_COUNTERS = _words("""
    no nos nr fig figs eq vol ch chap sec art para p pp ca est tel rs abs bd kap abb tab núm pág
    jan feb mar apr jun jul aug sep sept oct nov dec okt dez
""")
_SHORTENED = _words("st jr sr inc ltd co corp bros ave blvd rd dept univ etc al approx usw mio mrd str")
# After an article or before a month, a number with a full stop is a German ordinal, as in "am 3. Oktober".
_ARTICLES = _words("am im vom zum zur beim ins der die das den dem des ein eine einen seinen ihren seinem ihrem")
_MONTHS = _words("januar februar märz april mai juni juli august september oktober november dezember")
# Words that are no names, so that a capital shows the start of a sentence.
_OPENERS = _words("""
    the an this that these those it he she they we you i his her their our my your its there here but and however so
    then if when while as in on at for with after before what who why how where please now yet some many most all
    meanwhile der die das ein eine er sie es wir ich aber und doch im le la les il elle nous je mais el los las pero
""")


def segments(line: str) -> list[str]:
    """Each with the spaces after it. Text that is all in lower case is cut too."""
    has_capitals = line != line.lower()
    starts = [0]
    for end in _END.finditer(line):
        before = line[max(starts[-1], end.start() - _NEAR) : end.start()]
        after = line[end.end() : end.end() + _NEAR]
        if _ends_sentence(before, end[0], after, has_capitals):
            starts.append(end.end())
    return [line[start:stop] for start, stop in zip(starts, [*starts[1:], len(line)], strict=True)]


def _ends_sentence(before: str, mark: str, after: str, has_capitals: bool) -> bool:
    following = _FIRST_WORD.match(after)[1]
    if not following or not any(map(str.isalpha, before)):  # the "1." of a list, or marks with no words
        return False
    if mark[0] in "。！？｡":
        return True
    previous, last = (word.lower() for word in _LAST_WORDS.search(before).groups(""))
    goes_on = has_capitals and following.islower()
    if mark.rstrip() != ".":
        return mark.rstrip() == "?" or not goes_on
    if last in _TITLES or (last in _COUNTERS and following[0].isdigit()):
        return False
    is_ordinal = last.isdigit() and len(last) < 4 and (previous in _ARTICLES or following.lower() in _MONTHS)
    if is_ordinal or last in _SHORTENED or _INITIALS.fullmatch(last):
        return following.istitle() and following.lower() in _OPENERS
    return not goes_on or len(last) > _LONGEST_ABBREVIATION


def are_sentence_pairs(pairs: Iterable[tuple[str, str]]) -> bool:
    """Whether a model of these pairs learns to rewrite one sentence, and not to read paragraphs or to sum up.

    That is so if fewer than a fifth of the sources have several sentences, and the targets are not far shorter.
    """
    sources, targets = zip(*pairs, strict=True)
    paragraphs = sum(len(segments(source)) > 1 for source in sources)
    # A script that says more with a character also has more bytes in it.
    is_as_long = 3 * sum(len(target.encode()) for target in targets) >= sum(map(len, sources))
    return 5 * paragraphs < len(sources) and is_as_long
