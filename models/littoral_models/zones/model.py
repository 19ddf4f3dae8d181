"""A trained zone model of any method: how it labels sections block by block, and how it is frozen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol

import numpy as np
import pandas as pd

from littoral_models.errors import InputError
from littoral_models.model_files import damaged_model
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Arrays, Counts, Sparse, runs
from littoral_models.numerics.parallel import in_threads
from littoral_models.quality.seams.search import Seams
from littoral_models.zones.familiarity import Familiarity
from littoral_models.zones.features import measure_pattern, shows_pattern
from littoral_models.zones.layout import UNFAMILIAR, Layout, Tissue, averaging, lay_out
from littoral_models.zones.mixture import soften

KIND = "zones"
REGRESSION, SPARROW, ATTENTION = METHODS = ("regression", "sparrow", "attention")
LEAST_GENES_FOUND = 0.7
PATTERN_CELLS = (500, 50_000)  # a smaller section cannot show that it has no pattern; a larger one is sampled


@dataclass(frozen=True)
class Embedded:
    """What a method makes of each node's own expression."""

    features: Array
    batches: Array
    seams: Seams | None = None  # by row
    scaled: Counts | None = None  # what the model read in place of the tissue's intensities


class Labeller(Protocol):
    """What differs between the methods."""

    @property
    def method(self) -> str: ...
    @property
    def genes(self) -> tuple[str, ...]: ...
    @property
    def intensities(self) -> bool: ...
    @property
    def zones(self) -> int: ...
    @property
    def reach(self) -> int:
        """How many hops away a cell can still affect another's zone."""

    @property
    def block_cells(self) -> int: ...

    def embed(self, tissue: Tissue, columns: Array, layout: Layout, monitor: Monitor) -> Embedded: ...

    def scores(self, features: Array, graph: Sparse) -> tuple[Array, Array]:
        """Nodes × zones, whose softmax is the membership, and each node's leaf of the tree."""

    def to_arrays(self) -> Arrays: ...


@dataclass(frozen=True)
class Zoning:
    """Zones of the nodes of `layout`."""

    layout: Layout
    embedded: Embedded
    logits: Array
    labels: Array  # -1 where the model has seen nothing like the node's neighbourhood
    leaves: Array  # likewise
    confidence: Array
    patternless: tuple[int, ...] = ()  # sections, of those that a frozen model labelled

    def by_row(self, values: Array, missing: float) -> Array:
        return self.layout.by_row(values, missing)

    @property
    def reasons(self) -> Array:
        return np.where(self.by_row(self.labels, 0) < 0, UNFAMILIAR, self.layout.reasons)


@dataclass(frozen=True)
class ZoneModel:
    labeller: Labeller
    neighbours: int
    tree: Array | None = None  # levels × leaves: row r gives each leaf's label among r + 2 zones
    familiar: Familiarity | None = None

    @property
    def zones(self) -> int:
        return self.labeller.zones

    @property
    def genes(self) -> tuple[str, ...]:
        return self.labeller.genes

    def transfer(self, tissue: Tissue, columns: Array, monitor: Monitor = SILENT) -> Zoning:
        """Label new sections on their own graphs. `columns` gives each model gene's position there, or -1."""
        require_model_genes(columns)
        if tissue.intensities != self.labeller.intensities:
            raise InputError("WRONG_VALUES", "A model of counts cannot read intensities, nor the reverse. Fit afresh.")
        layout = lay_out(tissue, self.neighbours, monitor)
        zoning = self.label(layout, self.labeller.embed(tissue, columns, layout, monitor), columns, monitor)
        return self._without_unfamiliar(zoning, tissue, columns, monitor)

    def label(self, layout: Layout, embedded: Embedded, columns: Array, monitor: Monitor = SILENT) -> Zoning:
        """Section by section, some of which other workers may take: see `section_work`."""
        spans, nodes = _section_spans(layout), len(layout.rows)
        logits, leaves = np.empty((nodes, self.zones), np.float32), np.empty(nodes, np.int8)
        for part, answer in monitor.spread(
            len(spans),
            lambda part: self.section_scores(layout, embedded.features, spans[part], monitor),
            lambda: (
                self.to_arrays()
                | {"columns": columns, "sections": np.unique(layout.sections)}
                | {"batches": layout.by_row(embedded.batches.astype(np.int32), 0)}
            ),
        ):
            logits[spans[part]], leaves[spans[part]] = answer["logits"], answer["leaves"]
        if not np.isfinite(logits).all():
            raise damaged_model("it gives values that are not numbers")
        confidence = np.concatenate([soften(logits[rows].T.copy()).max(axis=0) for rows in runs(0, nodes)])
        return Zoning(layout, embedded, logits, logits.argmax(axis=1).astype(np.int8), leaves, confidence)

    def section_scores(self, layout: Layout, features: Array, span: slice, monitor: Monitor) -> Arrays:
        """Each block brings the margin that its cells can see, so the result does not depend on the blocks."""

        def score(core: slice) -> tuple[Array, Array]:
            block = layout.surround(core, self.labeller.reach)
            logits, leaves = self.labeller.scores(features[block], layout.subgraph(block))
            own = (block >= core.start) & (block < core.stop)
            return logits[own] - logits[own].mean(axis=1, keepdims=True), leaves[own].astype(np.int8)

        parts, size = list[tuple[Array, Array]](), self.labeller.block_cells
        for part in in_threads(score, runs(span.start, span.stop, size)):
            monitor.report("Labelling cells", span.start + len(parts) * size, len(layout.rows))
            parts.append(part)
        return dict(zip(("logits", "leaves"), map(np.concatenate, zip(*parts, strict=True)), strict=True))

    def _without_unfamiliar(self, zoning: Zoning, tissue: Tissue, columns: Array, monitor: Monitor) -> Zoning:
        layout, features, familiar = zoning.layout, zoning.embedded.features, self.familiar
        strange, patternless = np.zeros(len(features), bool), []
        for span in _section_spans(layout):
            if _has_no_pattern(layout, features, span):
                patternless.append(int(layout.sections[span.start]))
                strange[span] = familiar is not None and not familiar.is_uniform_zone(features[span])
        if familiar:
            counts = zoning.embedded.scaled or tissue.counts
            strange |= familiar.unfamiliar(counts, columns, layout, zoning.embedded.batches, monitor)
        labels, leaves = (np.where(strange, -1, each).astype(np.int8) for each in (zoning.labels, zoning.leaves))
        confidence = np.where(strange, np.float32(np.nan), zoning.confidence)
        return replace(zoning, labels=labels, leaves=leaves, confidence=confidence, patternless=tuple(patternless))

    def to_arrays(self) -> Arrays:
        own = {"kind": np.array(KIND), "genes": np.array(self.genes), "neighbours": np.array(self.neighbours)}
        own |= {"method": np.array(self.labeller.method), "has_familiarity": np.array(self.familiar is not None)}
        own |= {} if self.tree is None else {"tree": self.tree}
        return own | self.labeller.to_arrays() | (self.familiar.to_arrays() if self.familiar else {})


@dataclass(frozen=True)
class Diagnostics:
    radius: float  # of the neighbourhood, in the positions' unit
    stabilities: list[Array]  # of each zone, for each level of the tree
    choice: pd.DataFrame | None  # what each number of zones explains, when the number was chosen
    kinds: int  # of section, whose differences were kept


@dataclass(frozen=True)
class Fit:
    model: ZoneModel
    columns: Array  # the positions of the model's genes in the counts
    zoning: Zoning
    diagnostics: Diagnostics | None = None  # the published preset has none


@dataclass(frozen=True)
class Prediction:
    """Zones of dissociated cells."""

    chances: Array  # cells × zones; NaN for a cell with no counts of the shared genes
    accuracy: float | None = None  # on tissue cells that were kept out of training
    majority: float | None = None  # what naming the commonest zone scores on them


def section_work(
    model: ZoneModel, tissue: Tissue, shared: Arrays, monitor: Monitor = SILENT
) -> Callable[[int], Arrays]:
    """The parts of `ZoneModel.label` on another worker, which reads only the section that it takes."""

    def work(part: int) -> Arrays:
        section = replace(tissue, batches=shared["batches"], is_divided=True).section(int(shared["sections"][part]))
        layout = lay_out(section, model.neighbours)
        features = model.labeller.embed(section, shared["columns"], layout, SILENT).features
        return model.section_scores(layout, features, slice(0, len(features)), monitor)

    return work


def require_model_genes(columns: Array) -> None:
    found = np.count_nonzero(columns >= 0)
    if found < LEAST_GENES_FOUND * len(columns):
        raise InputError(
            "TOO_FEW_SHARED_GENES",
            f"These sections measure {found} of the model's {len(columns)} genes, and it needs "
            f"{LEAST_GENES_FOUND:.0%}. Use a model of the same panel and species, or find zones afresh.",
        )


def _section_spans(layout: Layout) -> list[slice]:
    starts = np.flatnonzero(np.diff(layout.sections, prepend=-1))
    return [slice(*ends) for ends in pairwise([*starts.tolist(), len(layout.rows)])]


def _has_no_pattern(layout: Layout, features: Array, span: slice) -> bool:
    nodes = np.arange(span.start, min(span.stop, span.start + PATTERN_CELLS[1]))
    if len(nodes) < PATTERN_CELLS[0]:
        return False
    others = averaging(layout.subgraph(nodes), with_self=False)
    return not shows_pattern([measure_pattern(features[nodes], others, np.zeros(len(nodes), np.intp))])
