"""What a handler declares of its outputs, in `Output.meanings`. Curation works from this, and never from a name.

A labelling is named by its column, or is STATES: the headings of the proportions. docs/architecture.md has examples.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar, Literal

from littoral.store.placeholders import mentioned

STATES, SECTION, MODEL = "proportions", "section", "model"
UNKNOWN, UNASSIGNED = "unknown", "unassigned"


@dataclass(frozen=True)
class Rule:
    """How a table's column, or a matrix, comes out when labels merge. The last three are counted again from rows."""

    how: Literal["key", "sum", "shares", "max", "mean", "first", "parts", "count", "fraction", "average"]
    of: Sequence[str] = ()
    order: Sequence[str] = ()
    equals: float | None = None


KEY = Rule("key")  # with the labels, it tells one row from another: a gene, say
SUM, MAX = Rule("sum"), Rule("max")
SHARES = Rule("shares")  # a sum, of at most one
PARTS = Rule("parts")  # a matrix's columns stay apart, as NEW.1, NEW.2, …
COUNT = Rule("count")  # the spots or cells that have the row's labels
FULL_COUNT = Rule("count", equals=0)  # the same, with a row for each combination that has none
FRACTION = Rule("fraction")  # that count, over all with the same label in the first column declared


def mean(weight: str = "", of: str = "") -> Rule:
    """Weighted by another column, or else by each label's size. With `of`, by the size times that table's column."""
    return Rule("mean", tuple(filter(None, (weight, of))))


def first(*order: str, among: str = "") -> Rule:
    """The earliest of these values that any part has. In a subset, that any kept row of the table `among` has."""
    return Rule("first", (among,) * bool(among), order)


def densities(*within: str) -> dict[str, Rule]:
    """The area of the rows with these labels, or else with all of the table's, and the cells per unit of it.

    Where a table is counted again, an area holds for as long as it has the same number of rows.
    """
    return {"area_mm2": Rule("sum", within), "cells_per_mm2": mean("area_mm2")}


DENSITIES = densities()


def average(*sources: str, equals: float | None = None) -> Rule:
    """The mean of a column, or of the label's column in one of these matrices. With `equals`, how often it is that."""
    return Rule("average", sources, equals=equals)


@dataclass(frozen=True)
class Meaning:
    slot: ClassVar[str]
    # The labellings that it names in a way that cannot be followed. Any change to them drops it.
    opaque: Sequence[str] = field(default=(), kw_only=True)
    # Its texts that hold placeholders, by a table's column or else under "". Storing it fills these in.
    templates: Mapping[str, Sequence[str]] = field(default_factory=dict, kw_only=True)

    @property
    def declared(self) -> set[str]:
        return set()

    @property
    def labellings(self) -> set[str]:
        """Those whose labels it holds."""
        in_text = {name for texts in self.templates.values() for text in texts for name, _ in mentioned(text)}
        return {*self.declared, *self.opaque, *in_text} - {""}

    def to_json(self) -> dict[str, Any]:
        return {"type": type(self).__name__, **asdict(self)}


@dataclass(frozen=True)
class Labelling(Meaning):
    """A column of labels. So is any undeclared column of text, but a step's declared ones come first."""

    slot = "column"
    numbered: Sequence[str] = ()  # labels that only number a fit's groups, and mean nothing in another fit
    renames: Sequence[Mapping[str, str]] = ()  # every renaming so far
    qualifier: str = ""  # what later analyses put after another labelling's labels, where this one divides them


@dataclass(frozen=True)
class Detail(Meaning):
    """A column that goes with a labelling.

    role        holds                                           where a row's label is corrected
    labels      labels of it, chosen otherwise                  stays
    score       a number about the row's label                  is emptied
    runner_up   the next best label                             is emptied
    status      why the row has no label                        becomes ok, if it had none
    level       a finer or coarser nested labelling             is emptied
    class       the broader class of the label                  becomes that of the new label
    corrected   the labels that the user gave, for any rerun    takes the label
    uploaded    the data's own column, which it replaced        stays
    """

    slot = "column"
    of: str
    role: Literal["labels", "score", "runner_up", "status", "level", "class", "corrected", "uploaded"] = "labels"

    @property
    def declared(self) -> set[str]:
        return set() if self.role == "uploaded" else {self.of}


@dataclass(frozen=True)
class Matrix(Meaning):
    """Its headings are labels. Without a rule, merging any of them drops it."""

    slot = "matrix"
    of: str = ""
    pool: Rule | None = None
    renames: Sequence[Mapping[str, str]] = ()  # of STATES, as in `Labelling`

    @property
    def declared(self) -> set[str]:
        return {self.of}


@dataclass(frozen=True)
class Table(Meaning):
    """`columns` gives each column of labels its labelling, and each number that pools its rule.

    Columns that the table lacks are ignored, and one named `section` always holds sections. Rules apply when the first
    labelling merges, and numbers without one are then empty. A table that is counted from rows is always counted again.

    basis      it describes                  after a merger           after a correction        in a subset
    rows       the spots or cells            pooled, or dropped       dropped                   dropped
    sections   each section on its own       the same                 dropped                   kept, if they are whole
    fit        the model                     the same                 dropped                   kept
    labels     each label, as it was found   the largest part's row   lost labels' rows go      kept
    input      what the user supplied        every part's row         kept                      kept

    `derived_from` names labellings that it depends on but does not hold. By default that is all that the step read,
    for the first two bases and unless it is counted, and nothing for the others.
    """

    slot = "table"
    columns: Mapping[str, str | Rule] = field(default_factory=dict)
    basis: Literal["rows", "sections", "fit", "labels", "input"] = "rows"
    derived_from: Sequence[str] | None = None
    headings: Matrix | None = None  # of a wide table, after its first column and any others that it declares
    # Each label's Wilcoxon markers, or the leading ones in every label. They are ranked again for any new label.
    ranks: Literal["", "markers", "profiles"] = ""

    @property
    def label_columns(self) -> dict[str, str]:
        return {name: each for name, each in self.columns.items() if isinstance(each, str)}

    @property
    def rules(self) -> dict[str, Rule]:
        return {name: each for name, each in self.columns.items() if isinstance(each, Rule)}

    @property
    def is_counted(self) -> bool:
        return any(rule.how == "count" for rule in self.rules.values())

    @property
    def declared(self) -> set[str]:
        return {*self.label_columns.values(), *(self.headings.declared if self.headings else ())}


@dataclass(frozen=True)
class Model(Meaning):
    """Declared under the name MODEL.

    `arrays` gives the labelling of each array of names. Where `pools`, the model itself joins outputs of one name.
    Otherwise it carries merged labels, and any that it only numbers, in the arrays `renamed.*`.
    """

    slot = MODEL
    gives: str
    arrays: Mapping[str, str] = field(default_factory=dict)
    pools: bool = False
    classes: str = ""  # the array with the broader class of each of its names
    count: str = ""  # the fact that counts the labels that it gives

    @property
    def declared(self) -> set[str]:
        return {self.gives, *self.arrays.values()}


# For a table that names no label, by what it describes.
OF_ROWS, OF_SECTIONS, OF_FIT = Table(), Table(basis="sections"), Table(basis="fit")
TYPES: dict[str, type[Meaning]] = {each.__name__: each for each in (Labelling, Detail, Matrix, Table, Model)}


def by_label(column: str, labelling: str = "", *keys: str, ranks: Literal["", "markers", "profiles"] = "") -> Table:
    """A fit's table with a row for each label, or for each label and key: its markers, say."""
    return Table({column: labelling or column} | dict.fromkeys(keys, KEY), "labels", ranks=ranks)


def label_counts(column: str, own_area: bool = True) -> Table:
    """The table of `counts_table`."""
    figures = {"cells": COUNT, "mean_confidence": average(f"{column}_confidence"), "share": FRACTION}
    return Table({SECTION: SECTION, column: column} | figures | (DENSITIES if own_area else densities(SECTION)))


def meaning_from_json(described: Mapping[str, Any]) -> Meaning:
    return _from_json(TYPES[described["type"]], described)


def _from_json(kind: type[Meaning], described: Mapping[str, Any]) -> Meaning:
    given = {each.name: described[each.name] for each in fields(kind)}
    if kind is Table:
        given["columns"] = {name: Rule(**it) if isinstance(it, dict) else it for name, it in given["columns"].items()}
        given["headings"] = given["headings"] and _from_json(Matrix, given["headings"])
    if kind is Matrix:
        given["pool"] = given["pool"] and Rule(**given["pool"])
    return kind(**given)
