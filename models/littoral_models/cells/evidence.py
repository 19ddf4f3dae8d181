"""What a cell's own markers say of its classes. The rules are in docs/methods/cells.md, under "Evidence"."""

from dataclasses import dataclass, fields
from typing import ClassVar, TypeAlias

import numpy as np

from littoral_models.atlas.known_lineages import FEWEST_MARKERS
from littoral_models.model_files import ModelArrays
from littoral_models.numerics.arrays import Array, Arrays

EXPECTED_COUNTS = 3.0  # a cell that should show fewer of a type's markers shows none over 5% of the time
CLEAR_FOLD, MOST_MARKERS = 2.0, 0.75
NONE, LISTED, LINEAGES = KINDS = ("none", "listed", "lineages")


@dataclass(frozen=True)
class _Markers:
    kind: ClassVar[str]
    markers: Array  # genes × lists, as zeros and ones
    centres: Array  # clusters × latent
    leads: Array  # clusters × lists: what each cluster as a whole shows

    def of_cluster(self, latent: Array) -> Array:
        return np.asarray(self.leads[(latent @ self.centres.T - (self.centres**2).sum(axis=1) / 2).argmax(axis=1)])

    def to_arrays(self) -> Arrays:
        own = {f"evidence.{field.name}": getattr(self, field.name) for field in fields(self)}
        return own | {"evidence": np.array(self.kind)}


@dataclass(frozen=True)
class ListedMarkers(_Markers):
    """The user's lists, one for each class. That of an unknown class is empty."""

    kind = LISTED
    shares: Array  # classes: of its cells' counts, that its markers hold

    def weigh(self, counts: Array, totals: Array, latent: Array, chances: Array, markers: Array) -> tuple[Array, Array]:
        """The chances, and which classes are allowed. `counts` and `markers` hold the measured markers alone."""
        is_excused = self.of_cluster(latent) & (np.outer(totals, self.shares) < EXPECTED_COUNTS)
        return chances, (counts @ markers > 0) | is_excused | ~markers.any(axis=0)


@dataclass(frozen=True)
class LineageMarkers(_Markers):
    """Those of known lineages, beside a reference. A cluster leads only with a lineage that the reference misses."""

    kind = LINEAGES
    suits: Array  # lineages × classes
    foreign: Array  # lineages × classes: of another family
    heirs: Array  # lineages × classes: the one that is named for a missed lineage, if any
    is_missed: Array  # lineages

    def weigh(self, counts: Array, totals: Array, latent: Array, chances: Array, markers: Array) -> tuple[Array, Array]:
        shown, clear = np.sign(counts) @ markers, clear_lineages(counts, markers)
        enough = np.maximum(MOST_MARKERS * markers.sum(axis=0), FEWEST_MARKERS)
        is_clear = (clear[:, None] == np.arange(len(self.suits))) | (shown >= enough)
        is_clear &= self.is_missed
        allowed = ~(self.foreign[clear] & (clear >= 0)[:, None]) | (shown @ self.suits > 0)
        missed = shown * np.where(is_clear.any(axis=1)[:, None], is_clear, self.of_cluster(latent))
        lineage, shown = missed.argmax(axis=1), missed.max(axis=1, keepdims=True)
        # Each marker halves the chance of what the reference offers in its place.
        heirs = self.heirs[lineage] * (1 - 0.5**shown)
        chances = (1 - heirs.sum(axis=1, keepdims=True)) * chances + heirs
        return chances, np.where(shown > 1, self.suits[lineage], allowed | (heirs > 0))


Evidence: TypeAlias = ListedMarkers | LineageMarkers


def load_evidence(stored: ModelArrays, genes: int, classes: int, latent: int) -> Evidence | None:
    if (kind := stored.choice("evidence", KINDS)) == NONE:
        return None
    markers = stored.numbers("evidence.markers", genes, classes if kind == LISTED else range(1, 100), least=0)
    lists, centres = markers.shape[1], stored.numbers("evidence.centres", range(1, 100_000), latent)
    leads = stored.flags("evidence.leads", len(centres), lists)
    if kind == LISTED:
        return ListedMarkers(markers, centres, leads, stored.numbers("evidence.shares", classes))
    suits, foreign, heirs = (stored.flags(f"evidence.{name}", lists, classes) for name in ("suits", "foreign", "heirs"))
    return LineageMarkers(markers, centres, leads, suits, foreign, heirs, stored.flags("evidence.is_missed", lists))


def clear_lineages(counts: Array, markers: Array) -> Array:
    """For each cell, the lineage of which it shows three markers, twice as strongly as any other's; or -1."""
    strengths = np.sqrt(counts) @ markers
    best = np.arange(len(counts)), strengths.argmax(axis=1)
    highest, shown = strengths[best], (np.sign(counts) @ markers)[best]
    strengths[best] = 0
    return np.where((shown >= FEWEST_MARKERS) & (highest >= CLEAR_FOLD * strengths.max(axis=1)), best[1], -1)
