"""Which section a file, or a row of one, is of."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from littoral.errors import BadInputError
from littoral.readers.files import some
from littoral.store.dataset import Array, Dataset

UNSTATED, ELSEWHERE = -1, -2


@dataclass(frozen=True)
class Sections:
    """A section's code is its place in `names`, or one of the two above."""

    names: tuple[str, ...]
    former: tuple[str, ...] = ()  # those that a subset left out
    chosen: str = ""  # by the user, for whatever does not name its own

    @staticmethod
    def of(dataset: Dataset, former: Sequence[str] = (), chosen: str = "") -> "Sections":
        names = tuple(section.name for section in dataset.sections)
        if chosen and chosen not in names:
            raise BadInputError("UNKNOWN_NAME", f"There is no section named {chosen!r}. There are: {some(names)}.")
        return Sections(names, tuple(name for name in former if name not in names), chosen)

    @property
    def default(self) -> int:
        return self.names.index(self.chosen) if self.chosen else 0 if len(self.names) == 1 else UNSTATED

    def of_files(self, files: Sequence[str]) -> dict[str, int]:
        """Beside files that name a section, one that names none is left out, unless a section was chosen."""
        named = {file: code for file in files if (code := self._named_in(file)) is not None}
        if self.chosen:
            # A lone file that only resembles another section's name is the user's to place.
            is_lone = len(files) == 1 and not self._held_in(files[0])
            named = {} if is_lone else {file: ELSEWHERE for file, code in named.items() if code != self.default}
        codes = {file: named.get(file, ELSEWHERE if named and not self.chosen else self.default) for file in files}
        if set(codes.values()) == {ELSEWHERE}:
            remedy = "Rename it" if any(map(self._held_in, files)) else "Give section, or rename it,"
            raise BadInputError(
                "WHICH_SECTION",
                f"{some(named)} is named after another section than {self.chosen or some(self.names)}. "
                f"{remedy} if it does belong there.",
            )
        return codes

    def of_values(self, values: Iterable[str]) -> Array:
        """For the sections that a file states, row by row or outline by outline."""
        codes = {name: at for at, name in enumerate(self.names)}
        spelt = {_words(name): at for at, name in enumerate(self.names)}
        spelt = spelt if len({_words(name) for name in self._known}) == len(self._known) else {}
        return np.array([codes.get(value, spelt.get(_words(value), ELSEWHERE)) for value in values], np.intp)

    def is_elsewhere(self, value: str) -> bool:
        """Whether a name that is no section's here is that of a section that is not here."""
        return value in self.former or (not self.chosen and self._resembles(value))

    def unstated(self, file: str) -> BadInputError:
        return BadInputError(
            "WHICH_SECTION",
            f"{file} does not say which section it is of. Give section, or name the file after one: "
            f"{some(self.names)}.",
        )

    def others(self, file: str, stated: Sequence[str]) -> BadInputError:
        remedy = "" if set(stated) & set(self.former) else " If one has been renamed, give it as section."
        return BadInputError(
            "WHICH_SECTION", f"{file} is of {some(stated)}, and the data's sections are {some(self.names)}.{remedy}"
        )

    @cached_property
    def _known(self) -> tuple[str, ...]:
        return *self.names, *self.former

    def _held_in(self, file: str) -> list[str]:
        """The known sections that the name holds as whole words. `A1 rep` hides `A1`."""
        held = {name: words for name in self._known if (words := _words(name)).strip() and words in _words(file)}
        return [name for name in held if not any(held[name] in held[other] for other in held if other != name)]

    def _named_in(self, file: str) -> int | None:
        if not (held := self._held_in(file)):
            return ELSEWHERE if self._resembles(file) else None
        if not set(held) & set(self.names):
            return ELSEWHERE
        return self.names.index(held[0]) if len(held) == 1 else UNSTATED

    def _resembles(self, text: str) -> bool:
        """BZ9 beside BZ5, B1 beside A1, or 151675 beside 151673: a section of the same study, uploaded apart."""
        return any(re.search(_series(name), _words(text)) for name in self._known if re.search(r"\d", name))


def _words(name: str) -> str:
    return " " + " ".join(re.findall(r"[^\W_]+", name.casefold())) + " "


def _series(name: str) -> str:
    """A pattern for the name with other numbers or single letters. A bare number keeps its length; v2 is a version."""
    if (words := _words(name)).strip().isdecimal():
        return rf" \d{{{len(words.strip())}}} "
    parts = re.findall(r"\d+|[^\d ]+| ", words)
    return "".join(
        r"\d+" if part.isdecimal() else rf"(?:{part}|[a-uw-z])" if len(part) == 1 and part != " " else part
        for part in parts
    )
