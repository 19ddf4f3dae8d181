"""The sample's counts over the genes that a fit models, as a dense table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from littoral_models.deconvolution.layout import SpotGraph
from littoral_models.deconvolution.sample import SpotSample
from littoral_models.numerics.arrays import Array, columns_for, gather, indicator, runs

BLOCK_ROWS = 256  # so that a block's arrays stay in the processor's cache


class Block(NamedTuple):
    section: int
    rows: slice
    counts: Array


@dataclass(frozen=True)
class Panel:
    """Columns are `genes`, and then one that pools the other `usable` genes."""

    sample: SpotSample
    genes: Array  # positions among the spots' genes; -1 for one that they lack
    markers: Sequence[Array]  # each state's, as positions among the spots' genes
    usable: Array  # a mask of the spots' genes

    @property
    def layout(self) -> SpotGraph:
        return self.sample.layout

    @cached_property
    def columns(self) -> Array:
        """For `gather`. Genes that are left out go to a column past the last."""
        columns = columns_for(self.genes, self.sample.width)
        return np.asarray(columns + ((columns == len(self.genes)) & ~self.usable), np.int32)

    @cached_property
    def counts(self) -> Array:
        return gather(self.sample.counts, self.columns, len(self.genes) + 2)[:, :-1].copy()

    @cached_property
    def depths(self) -> Array:
        """Never zero."""
        return np.asarray(np.maximum(self.counts.sum(axis=1), 1))

    @cached_property
    def blocks(self) -> list[Block]:
        """Runs of rows, each within one section."""
        bounds = np.searchsorted(self.sample.sections, np.arange(len(self.measured) + 1))
        spans = [
            (code, rows)
            for code in range(len(self.measured))
            for rows in runs(bounds[code], bounds[code + 1], BLOCK_ROWS)
        ]
        return [Block(code, rows, self.counts[rows]) for code, rows in spans]

    @cached_property
    def measured(self) -> Array:
        """Sections × columns, 0 or 1."""
        return np.minimum(self.pooled(self.sample.measured), 1)

    @cached_property
    def listed(self) -> Array:
        """States × columns: one for a marker."""
        return np.array([np.isin(np.append(self.genes, -1), own) for own in self.markers], np.float32)

    @cached_property
    def tissue(self) -> Array:
        """Each column's share of the counts, in the sections that measured it; never zero."""
        totals = self.layout.section_sums(self.counts)
        return np.asarray(
            (totals.sum(axis=0) + 0.1) / np.maximum(totals.sum(axis=1) @ self.measured, totals.sum() / len(totals) + 1)
        )

    def pooled(self, values: Array) -> Array:
        """From rows × all of the spots' genes to rows × columns."""
        return np.asarray(values @ indicator(self.columns, len(self.genes) + 2)[:-1].T, np.float32)

    def unpooled(self, values: Array) -> Array:
        """From rows × columns to rows × all of the spots' genes, with zeros for those that are not modelled."""
        return np.asarray(np.pad(values[:, :-1], ((0, 0), (0, 2)))[:, self.columns])
