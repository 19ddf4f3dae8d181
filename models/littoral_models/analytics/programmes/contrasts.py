"""Each region against the others, from one reading of the counts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from littoral_models.analytics.mixed_model import MixedModel
from littoral_models.analytics.programmes.inputs import Expression, typical_depth
from littoral_models.analytics.programmes.spillover import Surroundings, less_spillover, modelled
from littoral_models.analytics.strata import crossed
from littoral_models.analytics.units import Tiling, Units, shared_strata
from littoral_models.errors import InputError
from littoral_models.genes.expression import log_normalise
from littoral_models.genes.ranking import rank_genes
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Sparse, blocks, indicator, sample_rows
from littoral_models.numerics.spatial import section_rows

FEWEST_ROWS = 5
# The Wilcoxon statistics come from a sample: in proportion to the regions' sizes, but not tiny for any.
RANKED_ROWS, RANKED_PER_REGION, RANKED_OTHERS = 8000, 300, 2000
DENSE_ENOUGH = 0.25


@dataclass(frozen=True)
class Contrast:
    """Two sides pooled into units, in the strata that hold both. A unit's label is 1 for the region, and else 0."""

    model: MixedModel  # its exposure is each unit's total counts
    counts: Array  # units × genes, less whatever difference spill-over could account for
    wilcoxon_z: Array
    detected: Array  # sides × genes
    raw_rates: Array | None = None  # sides × genes, where spill-over was allowed for

    @property
    def sides(self) -> Array:
        """For each row: 1, 0, or -1 for neither."""
        return np.asarray(np.append(self.model.units.labels, -1)[self.model.units.codes])


def sides_of(labels: Array, region: int, versus: Sequence[int], strata: Array) -> Array:
    """1 in the region and 0 in those that it is tested against, within the strata that hold both."""
    sides = np.where(labels == region, 1, np.where(np.isin(labels, versus), 0, -1))
    _require_rows(sides, f"One side has fewer than {FEWEST_ROWS} rows with counts.")
    sides = shared_strata(strata, sides)
    _require_rows(
        sides,
        "The two sides do not share sections (or, on a microarray, cores and patients), so their difference cannot be "
        "told from that between those. Compare them as groups of patients instead.",
    )
    return sides


def _require_rows(sides: Array, message: str) -> None:
    if np.bincount(sides + 1, minlength=3)[1:].min() < FEWEST_ROWS:
        raise InputError("NOT_TESTABLE", message)


class Contrasts:
    """Each of the `regions` against those of `versus`. Both hold codes of `labels`, in which -1 is no label.

    Rows that fall in the same unit in every contrast are summed as they are read, and units are sums of those sums.
    """

    def __init__(
        self,
        data: Expression,
        labels: Array,
        regions: Sequence[int],
        versus: Sequence[int],
        seed: int = 0,
        monitor: Monitor = SILENT,
        surroundings: Surroundings | None = None,
    ) -> None:
        self._spillover, self._surroundings = data.spillover, surroundings
        self._labels = np.where(data.inside & np.isin(labels, [*regions, *versus]), labels, -1)
        self._strata, self._versus, self._rng = data.strata, versus, np.random.default_rng(seed)
        self._tiling = Tiling(data.positions, data.strata, self._labels >= 0)
        self._groups = np.zeros(len(labels), np.intp)
        alike: dict[bytes, list[int]] = defaultdict(list)
        for done, region in enumerate(regions):
            monitor.report("Pooling neighbours", done, len(regions))
            try:
                units = self._units(region)
            except InputError:
                continue  # `contrast` says why
            self._groups = crossed(self._groups, [units.codes])
            alike[(units.codes >= 0).tobytes() if region in versus else str(region).encode()].append(region)
        self._read(data, monitor)
        # Regions that are set against the same rows share one ranking.
        self._ranks: dict[int, tuple[Array, Array]] = {}
        for done, together in enumerate(alike.values()):
            monitor.report("Ranking genes", done, len(alike))
            self._rank(together)

    def contrast(self, region: int) -> Contrast:
        sides_of(np.where(self._totals > 0, self._labels, -1), region, self._versus, self._strata)
        units = self._units(region)
        exposure = units.members @ self._totals
        kept = shared_strata(units.strata, np.where(exposure > 0, units.labels, -1)) >= 0
        units = units.only(kept)
        counts = indicator(units.codes[self._examples], len(units.strata)) @ self._sums
        counts = counts.toarray() if sparse.issparse(counts) else counts
        pair = Contrast(model := MixedModel(units, exposure[kept]), counts, *self._ranks[region])
        covariates = [modelled(self._spillover, units.members, self._totals)] if self._spillover else []
        if self._surroundings:
            covariates.append(self._surroundings.covariate(pair.sides, units.labels, model.exposure))
        if not covariates:
            return pair
        own = less_spillover(counts, model.exposure, units.strata, np.diff(model.side_weights, axis=0), covariates)
        return replace(pair, counts=own, raw_rates=model.side_weights @ counts)

    def _units(self, region: int) -> Units:
        return self._tiling.units(sides_of(self._labels, region, self._versus, self._strata))

    def _read(self, data: Expression, monitor: Monitor) -> None:
        share = RANKED_ROWS / max(int((self._labels >= 0).sum()), 1)
        drawn = np.zeros(len(self._labels), bool)
        for rows in section_rows(self._labels):
            drawn[sample_rows(rows, max(RANKED_PER_REGION, int(share * len(rows))), self._rng)] = True
        self._examples = np.unique(self._groups, return_index=True)[1]
        sums: Sparse = sparse.csr_matrix((len(self._examples), len(data.genes)), dtype=np.float32)
        totals, sample = [], []
        for span, block in blocks(data.counts):
            monitor.report("Reading counts", span.start, len(drawn))
            sums += indicator(np.where(self._labels[span] >= 0, self._groups[span], -1), sums.shape[0]) @ block
            totals.append(data.sizes(block))
            sample.append(block[chosen := drawn[span] & (totals[-1] > 0)])
            if data.spillover and data.spillover.removed is not None:  # ranks can take no covariate
                sample[-1] -= data.spillover.removed[span][chosen]
        self._sums = sums.toarray() if sums.nnz > DENSE_ENOUGH * np.prod(sums.shape) else sums
        self._totals = np.concatenate(totals).astype(np.float64) * data.inside
        self._sample = np.flatnonzero(drawn & (self._totals > 0))
        values = sparse.vstack(sample, format="csr")
        self._logged = log_normalise(values, typical_depth(self._totals)) if data.is_counts else values.log1p()
        self._gated = data.positive and sparse.csr_matrix(data.positive(self._sample, values), dtype=np.float32)

    def _rank(self, regions: list[int]) -> None:
        labels = self._labels[self._sample]
        used = sides_of(self._labels, regions[0], self._versus, self._strata)[self._sample] >= 0
        own, others = np.flatnonzero(used & np.isin(labels, regions)), np.flatnonzero(used & ~np.isin(labels, regions))
        if len(regions) == 1:
            others = sample_rows(others, max(RANKED_OTHERS, 2 * len(own)), self._rng)
        rows = np.sort(np.r_[own, others])
        codes = np.select([labels[rows] == region for region in regions], range(len(regions)), -1)
        ranking = rank_genes(self._logged[rows], codes, len(regions))
        shown = ranking if self._gated is None else rank_genes(self._gated[rows], codes, len(regions))
        for at, region in enumerate(regions):
            self._ranks[region] = ranking.z[at], np.stack([shown.detected_in_rest[at], shown.detected[at]])
