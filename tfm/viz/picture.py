"""The figure that every plot returns, and the lettering of its tokens."""

import contextlib
import io
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure

from tfm.runtime.console import display_width, warn

# Tried before any other, since a Japanese or Korean font has Han characters too, in other shapes.
CHINESE_FONTS = ("Noto Sans CJK SC", "Source Han Sans SC", "PingFang SC", "Microsoft YaHei", "WenQuanYi Micro Hei")


class Picture(Figure):
    """Unknown to pyplot, so it needs no screen and is freed like any object. A notebook shows it all the same."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()


class Lettering:
    """The labels of one plot: never read as mathematics, and in fonts that have their characters.

    A character that no font has is spelled as its code, not drawn as an empty box.
    """

    def __init__(self, labels: Iterable[str]) -> None:
        families = list(matplotlib.rcParams["font.family"])
        missing = {c for label in labels for c in label if c.isprintable()}
        missing = _lacking(font_manager.FontProperties(), missing)
        for family in _families() if missing else ():
            still = _lacking(font_manager.FontProperties(family=[family]), missing)
            if still != missing:
                families.append(family)
            if not (missing := still):
                break
        if missing:
            _name_the_font(chinese=any(unicodedata.name(c, "").startswith(("CJK", "IDEOGRAPHIC")) for c in missing))
        self._missing = missing
        self.style: dict[str, Any] = {"fontfamily": families, "fontsize": 9, "parse_math": False, "usetex": False}

    def __call__(self, label: str) -> str:
        return "".join(c if c.isprintable() and c not in self._missing else ascii(c)[1:-1] for c in label)

    def inches(self, labels: Iterable[str]) -> float:
        """About the width of the longest."""
        widths = (display_width(self(label)) for label in labels)
        return 0.08 * max(widths, default=0)


def _lacking(properties: font_manager.FontProperties, characters: set[str]) -> set[str]:
    try:
        font = font_manager.get_font(font_manager.findfont(properties))
    except (OSError, RuntimeError):  # a damaged file, or a font of bitmaps
        return characters
    return {c for c in characters if not font.get_char_index(ord(c))}


def _families() -> Iterator[str]:
    _add_new_fonts()
    upright = (font for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400)
    # The last-resort fonts claim every character, and draw a box for each.
    names = {font.name for font in upright if "lastresort" not in font.name.lower().replace(" ", "")}
    yield from (name for name in CHINESE_FONTS if name in names)
    yield from sorted(names - set(CHINESE_FONTS))


@cache
def _add_new_fonts() -> None:
    """Matplotlib lists the fonts once and keeps the list on disk, so it misses the one that the user just installed."""
    known = {font.fname for font in font_manager.fontManager.ttflist}
    for path in sorted(set(font_manager.findSystemFonts()) - known):
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            font_manager.fontManager.addfont(path)


@cache
def _name_the_font(chinese: bool) -> None:
    """Cached, so that it is said once."""
    if chinese:
        warn(
            "no font here has these Chinese characters, so plots show their codes; "
            "install Noto Sans CJK (apt install fonts-noto-cjk), and start Python again"
        )
    else:
        warn("no font here has some characters, so plots show their codes; install the Noto font of their script")
