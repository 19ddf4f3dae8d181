"""What one analysis adds to its input."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import pandas as pd

from littoral.store.dataset import Array, Dataset, Sparse
from littoral.store.meanings import Meaning
from littoral.store.supersession import Name, names_of

ChartKind: TypeAlias = Literal[
    "map", "voronoi", "heatmap", "genome", "dots", "bars", "stacked", "lines", "intervals", "scatter", "tree",
    "volcano", "points", "violins", "network", "chord", "sankey", "survival",
]  # fmt: skip
GUIDES = "_guides"
# After a labelling's name, its vertices: label, section, polygon, ring, x, y. A polygon's later rings are holes.
OUTLINES = "_outlines"


def beside(fixed: pd.DataFrame, wide: pd.DataFrame) -> pd.DataFrame:
    """A wide table. Its own headings give way to a label of the same name."""

    def apart(name: str) -> str:
        return apart(f"{name}_") if name in wide else name

    return pd.concat([fixed.rename(columns=apart), wide], axis=1)


SOURCES = "count_sources"


@dataclass(frozen=True)
class Chart:
    """How to draw part of a result. The report and `Result.plot` draw every chart from this alone.

    kind       source                  x          y           value      group
    map        a column or matrix      -          -           -          -          in tissue, by section
    voronoi    a column or matrix      -          -           -          -          as map, in Voronoi tiles
    heatmap    a long table            column     row         colour     -          with no x: a wide table as it is
    genome     a long table            window     row         colour     chromosome `low`: arm, `high`: genes
    bars       a table                 label      length      -          colour
    stacked    a long table            bar        share       -          part
    lines      a long table            x          y           -          line       `low`, `high`: a band
    survival   a long table            time       survival    panel      line       as lines, in steps; see below
    scatter    a table or matrix       x          y           colour     colour     with both, `group` is the panel
    tree       a table of nodes        x          y           -          colour     `low`, `high`: the parent's x, y
    volcano    a table of tests        effect     FDR         name       panel
    points     a row for each patient  group      value       panel      patient    pairs are joined
    violins    a long table            group      value       panel      -
    intervals  a table                 label      estimate    -          colour     `low`, `high`: the interval
    dots       a long table            column     row         colour     -          `size`: the dot's area
    network    a table of edges        one end    other end   weight     panel
    chord      a table of edges        sender     receiver    weight     panel
    sankey     a table of edges        sender     receiver    weight     panel

    A survival curve has a tick wherever its table's column `censored` is above zero.
    A genome's rows may form bands, named by `size`.
    A matrix's scatter may take its colour from a column. A tree's root is its own parent, and rows with no parent are
    the cells behind it. Lines and scatters mark the thresholds and choices in the table SOURCE_guides, if there is one:
    it has a `label`, and an `x` or a `y`.
    """

    kind: ChartKind
    title: str
    source: str
    x: str = ""
    y: str = ""
    value: str = ""
    group: str = ""
    size: str = ""
    low: str = ""
    high: str = ""
    caption: str = ""  # how to read it, for somebody who has not read the method

    def can_draw(self, available: Set[Name]) -> bool:
        if self.kind in ("map", "voronoi"):
            return bool({("column", self.source), ("matrix", self.source)} & available)
        colours = {("column", name) for name in (self.value, self.group) if name}
        return ("table", self.source) in available or {("matrix", self.source), *colours} <= available


@dataclass(frozen=True)
class Amendment:
    """What a step that amends does to earlier steps, besides rewriting the outputs that it holds."""

    drops: frozenset[Name] = frozenset()  # the outputs that it puts out of date
    rewording: dict[str, str] = field(default_factory=dict)  # templates of their notes, titles and facts, old to new
    # Arrays of names in their models, by the labelling that each model gives: the states that hubs are found from.
    model_names: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    keeps_facts: bool = False  # their headline figures still hold
    edited: frozenset[Name] = frozenset()  # after an export: what it rewrote, which the earlier steps now hold

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"drops": sorted(self.drops), "edited": sorted(self.edited)}

    @classmethod
    def from_json(cls, described: dict[str, Any]) -> "Amendment":
        drops, edited = (
            frozenset((slot, name) for slot, name in described.get(key, ())) for key in ("drops", "edited")
        )
        rewording, model_names = (dict(described.get(key, {})) for key in ("rewording", "model_names"))
        return cls(drops, rewording, model_names, bool(described.get("keeps_facts")), edited)


@dataclass(frozen=True)
class Output:
    """Per-row parts hold every row of the input, in its order; their index is ignored.

    Names are lower_snake_case and unique across the product, since a chain of results merges into one AnnData.
    Two analyses that write the same column are one family, and the later supersedes the earlier.
    """

    columns: pd.DataFrame | None = None  # per-row labels and numbers: AnnData's obs
    matrices: dict[str, pd.DataFrame] = field(default_factory=dict)  # per-row, numeric, labelled: AnnData's obsm
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # anything else; the index is ignored
    model: dict[str, Array] | None = None  # numeric or string arrays, with a 0-d "kind"; exportable as one file
    facts: dict[str, str | float | int | bool] = field(default_factory=dict)  # headline figures
    notes: tuple[str, ...] = ()  # what the user must know to trust this; see also `littoral.store.cautions`
    charts: tuple[Chart, ...] = ()
    method: str = ""  # sentences for a paper's methods section, with citations
    meanings: Mapping[str, Meaning] = field(default_factory=dict)  # by each part's name; others are ignored
    dataset: Dataset | None = None  # new rows, from a reader or a simulator; the per-row parts then describe these
    reads: frozenset[Name] = frozenset()  # what it was computed from in its source; the runtime fills this in
    amendment: Amendment = field(default_factory=Amendment)
    spilled: Sparse | None = None  # rows × genes: neighbours' counts. They belong to the matrix SOURCES, and go with it
    kept_rows: Array | None = None  # of a subset: ascending positions among its source's rows

    @property
    def names(self) -> frozenset[Name]:
        return names_of([] if self.columns is None else map(str, self.columns), self.matrices, self.tables)
