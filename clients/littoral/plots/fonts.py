"""Fonts for the letters that matplotlib's own lacks, such as Chinese ones, which it would draw as boxes."""

import unicodedata
from contextlib import suppress

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from littoral.errors import BadInputError


def add_fallback_fonts(figure: Figure) -> set[str]:
    """Gives each text the installed fonts that it needs. Returns the letters that none has."""
    texts = [text for text in figure.findobj(Text) if not text.get_text().isascii()]
    lacking = set()
    for text in texts:
        letters = {letter for letter in text.get_text() if unicodedata.category(letter).startswith("L")}
        for family in text.get_fontfamily():
            letters -= _held(font_manager.findfont(font_manager.FontProperties(family=[family])), letters)
        lacking |= letters
    families = []
    # Not matplotlib's list, which misses any font installed since it was first used.
    for path in (
        sorted(font_manager.findSystemFonts(), key=lambda path: ("sans" not in path.lower(), path)) if lacking else ()
    ):
        with suppress(OSError, RuntimeError, NotImplementedError):  # a file that it cannot draw from
            if lacking and (held := _held(path, lacking)):
                font_manager.fontManager.addfont(path)
                families.append(FT2Font(path).family_name)
                lacking -= held
    for text in texts if families else ():
        text.set_fontfamily([*text.get_fontfamily(), *families])
    return lacking


def _held(path: str, letters: set[str]) -> set[str]:
    font = FT2Font(path)
    # Matplotlib's font of last resort has a box for every letter.
    return set() if "Last Resort" in font.family_name else {each for each in letters if font.get_char_index(ord(each))}


def no_font(letters: set[str]) -> BadInputError:
    return BadInputError(
        "NO_FONT",
        f"No installed font has the letters {''.join(sorted(letters)[:8])}, so they would be drawn as boxes. Install "
        "one, such as Noto Sans CJK (fonts-noto-cjk, or a file in ~/.fonts), or save the figure as SVG.",
    )
