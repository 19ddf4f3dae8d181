"""Genes' values for figures, from one pass over the counts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from littoral.errors import BadInputError
from littoral.store.corrected import corrected_counts
from littoral.store.dataset import Array
from littoral.store.view import View
from littoral.store.writing import read_ahead


@dataclass(frozen=True)
class GeneValues:
    genes: list[str]
    values: Array  # genes × rows, as stored; NaN where a section did not measure the gene
    totals: Array  # each row's sum over all genes
    detected: Array  # how many genes each row shows
    is_corrected: bool = False  # for spill-over

    @classmethod
    def read(cls, view: View, genes: Sequence[str], corrected: bool = False) -> "GeneValues":
        dataset, columns = view.dataset, view.dataset.genes.index.get_indexer(genes)
        if (counts := corrected_counts(view) if corrected else dataset.counts) is None:
            raise BadInputError("NO_SPILLOVER", "There are no corrected counts here. Run correct_spillover first.")
        values = np.empty((len(genes), len(view.ids)), np.float32)
        totals, detected = np.empty((2, len(view.ids)), np.float32)
        start = 0
        for block in read_ahead(counts):
            rows = slice(start, start := start + block.shape[0])
            totals[rows], detected[rows] = np.ravel(block.sum(axis=1)), block.count_nonzero(axis=1)
            values[:, rows] = block[:, columns].toarray().T
        if dataset.measured is not None:
            values[~dataset.measured[:, columns].T[:, view.section_codes]] = np.nan
        return cls(list(genes), values, totals, detected, corrected)

    @property
    def median_total(self) -> float:
        return float(np.median(self.totals[self.totals > 0])) if (self.totals > 0).any() else 1.0

    def log_normalised(self) -> Array:
        """log(1 + counts scaled to the median depth), as scanpy's defaults give. NaN for a row with no counts."""
        return np.asarray(np.log1p(self.values * (self.median_total / np.where(self.totals > 0, self.totals, np.nan))))
