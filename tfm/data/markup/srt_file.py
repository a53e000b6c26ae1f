"""SubRip subtitles. Each cue is translated by itself, and keeps its number and its times."""

import regex
import srt

from tfm.data.markup.inlines import Inline, Translate, nested, written
from tfm.data.markup.literals import parted
from tfm.data.markup.tags import TAG, tag_inline
from tfm.errors import UserError

_LAYOUT = regex.compile(r"(?:^|\n)[-–]+ ?|\{\\[^{}]*\}")  # a new speaker's dash, or a position
_WRAP = Inline("mark", "\n")


def translated(text: str, name: str, translate: Translate) -> str:
    try:
        cues = list(srt.parse(text))
    except srt.SRTParseError as error:
        line = text.count("\n", 0, error.expected_start) + 1
        raise UserError(f"{name}, line {line}, is not part of a subtitle: {error.unmatched_content[:60]!r}") from None
    except OverflowError:
        raise UserError(f"{name} has a time that is out of range") from None
    found = translate([_inlines(cue.content) for cue in cues], [f"{name}, subtitle {cue.index}," for cue in cues])
    for cue, inlines in zip(cues, found, strict=True):
        lines = written(inlines).split("\n")
        cue.content = "\n".join(filter(None, map(str.strip, lines)))
    return srt.compose(cues, reindex=False)


def _inlines(content: str) -> list[Inline]:
    inlines = []
    for part in parted(content, _LAYOUT, "break"):
        for inline in parted(part.text, TAG, "mark") if part.kind == "text" else [part]:
            if inline.kind == "mark":
                inlines.append(tag_inline(inline.text))
            elif inline.kind == "text":
                for number, line in enumerate(inline.text.split("\n")):
                    inlines += [Inline("text", " "), _WRAP] * (number > 0) + [Inline("text", line)]
            else:
                inlines.append(inline)
    return nested(inlines, "mark")
