"""Counts without what spilled over from neighbouring cells. A result stores only the counts that were removed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from littoral.store.dataset import RowSlices, Sparse
from littoral.store.output import SOURCES

if TYPE_CHECKING:  # readers import this module, and a view brings anndata and zarr
    from littoral.store.view import View

PROFILES, SPILLED = "source_profiles", "spilled_counts"  # a table, and the column of each cell's removed counts
CORRECTED = "corrected"  # the layer in exports


@dataclass(frozen=True)
class CorrectedCounts:
    counts: RowSlices
    spilled: RowSlices

    @property
    def shape(self) -> tuple[int, int]:
        return self.counts.shape

    def __getitem__(self, rows: slice, /) -> Sparse:
        return self.counts[rows] - self.spilled[rows]


def corrected_counts(view: "View") -> CorrectedCounts | None:
    """None unless spill-over was removed."""
    if SOURCES not in view.matrix_names or (spilled := view.matrix_names[SOURCES].spilled()) is None:
        return None
    view.reads.add(("matrix", SOURCES))
    return CorrectedCounts(view.dataset.counts, spilled)
