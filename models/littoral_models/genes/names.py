"""How gene names are spelled: what R and spreadsheets do to them, their species, and tables of other names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from functools import cached_property, lru_cache
from typing import Literal, TypeAlias

import pandas as pd

Species: TypeAlias = Literal["human", "mouse"]

ENSEMBL_ID = re.compile(r"(ENS[A-Z]*G\d{11})(?:\.\d+)?", re.IGNORECASE)
GENOME_PREFIX = re.compile(r"^(?:GRC[hm]\d+|hg\d+|mm\d+)[_-]+")
_PUNCTUATION = re.compile(r"[^A-Z0-9]")
_R_PREFIX = re.compile(r"^X(?=\d)")
_MOUSE_STYLE = re.compile(r"[A-Z][a-z0-9.-]*[a-z][a-z0-9.-]*")
_HUMAN_STYLE = re.compile(r"[A-Z][A-Z0-9.-]*[A-Z][A-Z0-9.-]*")
# Shapes of name that only one species has, whatever their letter case.
_ONLY_IN: dict[Species, re.Pattern[str]] = {
    "human": re.compile(r"ENSG\d+.*|HLA[.-].+|C(\d+|X|Y)ORF\d+|LINC\d{5}|RP\d+[.-]\d+[A-Z]\d+\.\d+|ZNF\d+", re.I),
    "mouse": re.compile(r"ENSMUSG\d+.*|H2[.-][A-Z][A-Z0-9]*|GM\d{3,}|.+\dRIK|TRP53.*|OLFR\d+|ZFP\d{3}", re.I),
}

_MONTHS = {"MAR": 3, "SEP": 9, "OCT": 10, "DEC": 12}
_DAY_AND_MONTH = re.compile(r"(?:(\d\d?)\.)?(MAR|SEP|OCT|DEC)T?(?:\.(\d\d?))?(?:\.\d{2,4})?")
_NUMERIC_DATE = re.compile(r"(\d{4}\.)?(\d\d?)\.(\d\d?)(\.\d{4}|\.\d\d)?(?:[.T]00\.00.*)?")
_SERIAL_DATE = re.compile(r"([34]\d{4})(?:\.0)?")


@lru_cache(1 << 16)  # a reference's 30,000 names are each asked for several times
def spelling_key(name: str) -> str:
    """What is left of a name when letter case, R's mangling and a genome prefix are ignored."""
    return _R_PREFIX.sub("", _PUNCTUATION.sub(".", GENOME_PREFIX.sub("", name.strip()).upper()))


def ensembl_id(name: str) -> str | None:
    match = ENSEMBL_ID.fullmatch(name.strip())
    return match[1].upper() if match else None


def genes_behind_date(key: str) -> list[tuple[str, ...]]:
    """The genes that a spreadsheet could have turned into this date, each as (current symbol, old symbol)."""
    if not (key[:1].isdigit() or key[:3] in _MONTHS):
        return []
    return [gene for month, day in _months_and_days(key) for gene in _genes_named_like(month, day)]


def _months_and_days(key: str) -> set[tuple[int, int]]:
    if (match := _DAY_AND_MONTH.fullmatch(key)) and (day := match[1] or match[3]):
        return {(_MONTHS[match[2]], int(day))}
    if (match := _NUMERIC_DATE.fullmatch(key)) and (match[1] or match[4]):
        first, second = int(match[2]), int(match[3])
        return {(first, second)} if match[1] else {(first, second), (second, first)}
    if match := _SERIAL_DATE.fullmatch(key):
        moment = date(1899, 12, 30) + timedelta(days=int(match[1]))
        return {(moment.month, moment.day)}
    return set()


def _genes_named_like(month: int, day: int) -> list[tuple[str, ...]]:
    if month == 3 and day <= 11:
        return [(f"MARCHF{day}", f"MARCH{day}"), *([(f"MTARC{day}", f"MARC{day}")] if day <= 2 else [])]
    if month == 9 and day <= 15:
        return [(f"SEPTIN{day}", f"SEPT{day}") if day < 15 else ("SELENOF", "SEP15")]
    if month == 10:
        return [(f"OCT{day}",)]
    return [("DELEC1", "DEC1")] if (month, day) == (12, 1) else []


def species_by_shape(names: Iterable[str]) -> Species | None:
    """The species given away by names that only it has (HLA-A; H2-Aa), even where the case was changed."""
    listed = list(names)
    return _clear_winner(*(sum(1 for name in listed if shape.fullmatch(name)) for shape in _ONLY_IN.values()))


def species_by_style(names: Iterable[str]) -> Species | None:
    """The species whose convention the names follow: CD3E is human, Cd3e is mouse."""
    listed = [name for name in names if not ENSEMBL_ID.fullmatch(name)]
    styles = (_HUMAN_STYLE, _MOUSE_STYLE)
    return _clear_winner(*(sum(1 for name in listed if style.fullmatch(name)) for style in styles))


def species_of(names: Sequence[str]) -> Species | None:
    """None where the names do not say, or mix species as a xenograft's do."""
    return species_by_shape(names) or species_by_style(names)


def _clear_winner(human: int, mouse: int) -> Species | None:
    if human > 4 * mouse:
        return "human"
    return "mouse" if mouse > 4 * human else None


class NameTable:
    """Other names of genes: rows of `name`, `symbol` and `kind`.

    `kind` is "symbol" (the name is current), "previous", "alias" (protein names and Ensembl ids too) or
    "orthologue" (`name` is the mouse symbol and `symbol` the human one).
    """

    def __init__(self, table: pd.DataFrame | None) -> None:
        self._table = pd.DataFrame(columns=["name", "symbol", "kind"]) if table is None else table
        self._aliases: dict[Species, dict[str, set[str]]] = {}

    @property
    def has_orthologues(self) -> bool:
        return bool((self._table["kind"] == "orthologue").any())

    def aliases(self, species: Species) -> dict[str, set[str]]:
        """The current symbols behind each spelling key. A current symbol outranks an old one, and that an alias."""
        if species not in self._aliases:
            rows = self._table[self._table["kind"] != "orthologue"]
            is_mouse = rows["symbol"].astype(str).str.replace("orf", "").str.contains("[a-z]")
            rows = rows[is_mouse == (species == "mouse")]
            merged: dict[str, set[str]] = {}
            for ranked in (rows[rows["kind"] == "alias"], rows[rows["kind"] == "previous"]):
                merged |= _grouped(ranked["name"], ranked["symbol"])
            current = rows["symbol"].unique()
            self._aliases[species] = merged | _grouped(current, current)
        return self._aliases[species]

    @cached_property
    def orthologues(self) -> dict[Species, dict[str, set[str]]]:
        """For each species, the other species' symbols behind each of its spelling keys."""
        rows = self._table[self._table["kind"] == "orthologue"]
        return {"mouse": _grouped(rows["name"], rows["symbol"]), "human": _grouped(rows["symbol"], rows["name"])}


def _grouped(names: Iterable[str], symbols: Iterable[str]) -> dict[str, set[str]]:
    groups = defaultdict(set)
    for name, symbol in zip(names, symbols, strict=True):
        groups[spelling_key(name)].add(symbol)
    return dict(groups)
