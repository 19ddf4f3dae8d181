"""What either method takes and returns, and the choice between them. States are those listed, then the unassigned."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np

from littoral_models.monitor import Monitor
from littoral_models.numerics.arrays import Array, Counts, take

if TYPE_CHECKING:
    from littoral_models.deconvolution.model import SpotModel
    from littoral_models.deconvolution.sample import SpotSample

UNASSIGNED = "unassigned"  # the last column of the proportions: cells of no listed state
UNRESOLVED = " (unresolved)"  # ends the name of the column that keeps what a lineage's states leave of it
STATUSES = ("ok", "no counts", "no counts on the modelled genes", "outside the tissue")
ANALYSED, EMPTY, OFF_MODEL, OUTSIDE = range(4)
DEFAULT, PUBLISHED = "default", "published"


@dataclass(frozen=True)
class Spots:
    counts: Counts
    genes: Array  # names
    sections: Array  # a code for each row, from zero
    positions: Array | None = None  # NaN where unknown
    measured: Array | None = None  # sections × genes; None when every section measured every gene
    patches: Array | None = None  # rows × side × side × 3, uint8; all zero where a row has no image
    in_tissue: Array | None = None  # rows that are False get no proportions, and show the ambient RNA
    negative_probes: Array | None = None  # each row's mean count on a negative control probe; NaN where unknown
    nuclei: Array | None = None  # each row's counted nuclei; NaN where unknown

    def only(self, rows: Array) -> "Spots":
        """These rows, in memory. Their sections are numbered afresh."""
        present, sections = np.unique(self.sections[rows], return_inverse=True)
        names = ("positions", "patches", "in_tissue", "negative_probes", "nuclei")
        per_row = {name: values[rows] for name in names if (values := getattr(self, name)) is not None}
        measured = None if self.measured is None else self.measured[present]
        counts = take(self.counts, np.sort(rows))[np.argsort(np.argsort(rows))]
        return replace(self, counts=counts, sections=sections, measured=measured, **per_row)


@dataclass(frozen=True)
class State:
    name: str
    markers: Array  # positions among the spots' genes
    reference: Array | None = None  # a reference's mean counts in one cell, for each gene; NaN where it has none
    start: Array | None = None  # a profile found in these same spots, on any linear scale
    parent: str = ""  # the state that stands for its lineage, and keeps what cannot be split
    sections: tuple[int, ...] = ()  # the only ones that may hold it, if it is one patient's

    @property
    def has_profile(self) -> bool:
        return self.reference is not None or self.start is not None


@dataclass(frozen=True)
class Answers:
    """Every input row keeps its place. One that could not be analysed holds NaN, and its status says why."""

    status: Array  # positions in STATUSES
    proportions: Array  # spots × states: shares of cells
    low: Array  # the 90% interval
    high: Array
    most: Array  # the share that the counts would allow, were every state equally likely
    presence: Array  # spots × (states, then groups of states)
    marker_counts: Array  # likewise: the counts of the state's own markers
    marker_background: Array  # likewise: those that the other states would give
    density: Array  # the log of the spot's cells relative to the median spot's
    fit: Array
    unexplained: Array
    background: Array  # the share of the spot's RNA that is not its own
    latent: Array

    @staticmethod
    def placed(status: Array, **analysed: Array) -> "Answers":
        """From values for the analysed rows alone."""
        if not all(np.isfinite(values).all() for values in analysed.values()):
            raise FloatingPointError("The spot model gave values that are not numbers.")
        if (status != ANALYSED).any():
            for name, values in analysed.items():
                analysed[name] = np.full((len(status), *values.shape[1:]), np.nan, np.float32)
                analysed[name][status == ANALYSED] = values
        return Answers(status, **analysed)


@dataclass(frozen=True)
class SpotFit:
    model: "SpotModel"
    answers: Answers
    sample: "SpotSample"
    groups: list[Array]  # the positions of states that the data cannot split
    cell_size: Array
    expression: Array  # states × the spots' genes: each gene's share of a state's RNA
    contributions: Array  # likewise: each gene's part in a state's estimate
    details: "Details | None" = None
    lineages: "SpotFit | None" = None  # the fit that was split, where the states form a tree


@dataclass(frozen=True)
class Details:
    """What only the default method estimates."""

    objective: list[float]  # for each spot, after each round
    converged: bool
    recognised: int  # states whose levels the atlas gave
    unassigned_genes: Array  # positions of the genes that most set the unassigned apart
    unassigned_class: str  # the atlas's class that those genes mark, or ""
    background: Array  # sections × (ambient, bleeding)
    probe_background: Array  # sections: the share of the counts that probes give with no target
    weights: dict[str, float] = field(default_factory=dict)  # of the neighbours and the histology


def lineage_name(head: str) -> str:
    return head.removesuffix(UNRESOLVED)


def statuses(counts: Array) -> Array:
    """From spots × (a panel's columns, then the genes that it leaves out)."""
    return np.where(counts[:, :-1].any(axis=1), ANALYSED, np.where(counts[:, -1] > 0, OFF_MODEL, EMPTY)).astype(np.int8)


class SpotMethod(Protocol):
    def fit(self, spots: Spots, states: Sequence[State], seed: int, monitor: Monitor, /) -> SpotFit: ...

    def apply(self, model: "SpotModel", spots: Spots, columns: Array, seed: int, monitor: Monitor, /) -> SpotFit: ...

    def predict_histology(self, model: "SpotModel", proportions: Array, latent: Array, /) -> Array: ...


def method_of(preset: str) -> SpotMethod:
    """Imported only now, since Starfysh needs torch, which takes seconds."""
    package = "starfysh" if preset == PUBLISHED else "lineages"
    return cast(SpotMethod, import_module(f"littoral_models.deconvolution.{package}.method"))
