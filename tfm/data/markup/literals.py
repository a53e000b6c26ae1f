"""The parts of a text that are no language: placeholders, addresses, paths, code and emoji."""

from collections.abc import Iterator

import regex

from tfm.data.markup.inlines import Inline, Kind

# A space is never taken for a flag, nor a sign after a number for a directive, since "50% of" is far commoner.
_CONVERSION = (
    r"[-+#0']{0,5}(?:\d{1,9}|\*)?(?:\.(?:\d{1,9}|\*))?(?:(?:hh|ll|[hljztL])(?=[a-zA-Z]))?(?:[a-zA-Z@]|<PRI\w{1,9}>)"
)
_PRINTF = rf"%%|(?<!\d)%(?:\d{{1,2}}\$|\([\w.]{{1,99}}\))?{_CONVERSION}|(?<!\d)%\d{{1,2}}|%[sd]\b"
_BRACES = r"[$#%]?\{(?:[^{}]|\{[^{}]{0,500}+\}){0,500}+\}"
_VARIABLE = r"\$[A-Za-z_][A-Za-z0-9_]*+"
_W = r"\p{Latin}\p{Greek}\p{Cyrillic}0-9_"  # as \w, but a name ends where Chinese starts
_TAIL = rf"(?:[{_W}\-.~:/?#@!$&*+,;=%']|\([{_W}.-]*\))*(?<![.,;:!?'])"
_ENDINGS = """
    com org net edu gov io dev ai cn de uk jp fr ru eu info txt md rst pdf doc docx xls xlsx ppt pptx csv tsv json jsonl
    xml html htm css js ts py java c h cpp rs go rb php sh toml yaml yml ini cfg conf log lock zip gz tar exe dll so png
    jpg jpeg gif svg mp3 mp4
"""
_NAMES = (
    rf"[A-Za-z][A-Za-z0-9+]{{1,20}}://{_TAIL}|www\.{_TAIL}",  # addresses
    rf"[{_W}.+-]{{1,64}}@[{_W}-]+(?:\.[{_W}-]+)+",
    rf"(?:~|\.{{1,2}})?(?:/[{_W}.@+-]*[{_W}])+/?",  # paths
    rf"(?:[A-Za-z]:|\\)(?:\\(?:[{_W}.]+ (?=[{_W}()]+\\))?[{_W}.$()-]*[{_W}$](?:\)(?=\\))?)+\\?",
    rf"(?:[{_W}-]++[./])+(?<=\.)(?:{'|'.join(_ENDINGS.split())})(?![{_W}])(?:/{_TAIL})?",  # files and hosts
    rf"--[a-z][{_W}-]+|@[A-Za-z][{_W}]*+|[A-Za-z][A-Za-z0-9]*+(?:_[A-Za-z0-9]+)+",  # flags, handles, identifiers
)
# One starts only where a word does, which keeps a search linear.
_NAME = rf"(?<![{_W}./\\@+%-])(?:{'|'.join(_NAMES)})"
_CODE_SPAN = r"(?<!`)(?P<ticks>`{1,3})[^`\n]{1,500}(?P=ticks)"
_EMOJI = r"(?:(?=\p{Emoji_Presentation}|.\uFE0F)\X)++"
MARKS = tuple(f"⟦{number}⟧" for number in range(1, 9))  # that a model trained here learns to copy
TERM_START, TERM_END = "⟪", "⟫"  # around a term that it learns to use

PLACEHOLDER = regex.compile(rf"{_PRINTF}|{_BRACES}|{_VARIABLE}|⟦\d⟧|[{TERM_START}{TERM_END}]")
LITERAL = regex.compile(rf"{_CODE_SPAN}|{PLACEHOLDER.pattern}|{_NAME}|{_EMOJI}")
EMOJI = regex.compile(_EMOJI)
STRAY_MARK = regex.compile(rf" ?⟦\d⟧|[{TERM_START}{TERM_END}]")
# Every literal has one of these, which are far quicker to look for.
_HINT = regex.compile(r"[%{$⟦⟪⟫`@/\\_\uFE0F\p{Emoji_Presentation}]|\.\w|--")
# It takes the next argument, whichever that is, so two of them must not change places.
_UNNAMED = regex.compile(r"%[-+ #0'I]*+(?:\d++|\*)?(?:\.(?:\d++|\*)?)?[a-zA-Z@<]|\{(?:[:!][^{}]*)?\}")


def has_literal(text: str) -> bool:
    return bool(_HINT.search(text) and LITERAL.search(text))


def has_unnamed(inline: Inline) -> bool:
    return inline.kind not in ("text", "term") and bool(_UNNAMED.search(inline.text))


def parted(text: str, pattern: regex.Pattern, kind: Kind) -> Iterator[Inline]:
    """Its matches are of that `kind`, and the rest is text."""
    end = 0
    for match in pattern.finditer(text):
        if match.start() > end:
            yield Inline("text", text[end : match.start()])
        yield Inline(kind, match[0])
        end = match.end()
    if end < len(text):
        yield Inline("text", text[end:])
