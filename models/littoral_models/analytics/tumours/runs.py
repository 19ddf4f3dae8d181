"""Whether genes rise and fall in runs along the genome, more than they would in a shuffled order.

The equations are in docs/methods/copy-number.md.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import ndimage, special

from littoral_models.analytics.tumours.diploid import FLOOR, TRACE, class_weights
from littoral_models.analytics.tumours.genome import Genome
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.statistics import ratio

LEAST_Z = 4.0
LEAST_AMPLITUDE = 0.04  # the root mean square of the runs' log ratio, over the whole genome
GENE_VARIATION = 0.25  # the s.d. of a gene's log ratio between two kinds of tissue
ATLAS_VARIATION = 0.6  # the same between a tissue and the atlas, which other instruments measured
LARGEST_CHANGE = 1.0
PSEUDOCOUNT, ATLAS_ROUNDS = 2, 3
TELOMERE = 1e7  # bases over which a chromosome's end is rich in GC
NEAREST = 10  # genes this close are regulated together in normal cells too, so they are no evidence
REACH = 0.75  # of a window, to each side
GAP_LIMITS, GAPS_AVERAGED = (1e3, 3e6), (3, 21)
SHUFFLES, SEGMENT_LEVEL = 200, 0.05
SEGMENT_GROWTH, STARTS_PER_SEGMENT = 1.4, 8


@dataclass(frozen=True)
class Change:
    """Each gene's log ratio between two pools of counts, and its weight."""

    log_ratio: Array
    weights: Array


@dataclass(frozen=True)
class Segment:
    first: int
    last: int  # exclusive
    log_ratio: float
    z: float


class RunTest:
    """Groups of rows are found on the even genes, so the test shuffles the odd ones: noise would make its own runs."""

    def __init__(self, genome: Genome, window: int, seed: int, levels: Array) -> None:
        """`levels` holds the atlas's, for the genome's genes × classes."""
        self._levels, self._log_levels = levels, np.log(levels + TRACE)
        self._window, self._seed, self._chromosomes = window, seed, genome.chromosomes
        self._bounds = [np.searchsorted(genome.chromosomes, genome.chromosomes, side) for side in ("left", "right")]
        size = len(genome.genes)
        self._is_even = np.arange(size) % 2 == 0
        self._scores = special.ndtri((np.arange(size) + 0.5) / size)
        gaps = np.log(np.abs(np.diff(genome.starts, prepend=0)).clip(*GAP_LIMITS))
        to_end = np.minimum(genome.starts, genome.starts[self._bounds[1] - 1] - genome.starts)
        # Instruments, and decay, favour the short GC-rich genes of gene-dense regions and of chromosomes' ends.
        densities = [ndimage.uniform_filter1d(gaps - gaps.mean(), size) for size in GAPS_AVERAGED]
        self._density = np.stack(
            [*densities, np.exp(-to_end / TELOMERE) * (genome.starts.max() > 5 * TELOMERE)], axis=1
        )

    def change(self, counts: Array, baseline: Array) -> Change:
        """Equation 3."""
        totals = max(counts.sum(), 1), max(baseline.sum(), 1)
        usual, pseudocount = (counts + baseline + 0.5) / sum(totals), 1 / min(totals)
        log_ratio = np.log((counts / totals[0] + pseudocount) / (baseline / totals[1] + pseudocount))
        weights = 1 / (1 / (usual * totals[0]) + 1 / (usual * totals[1]) + GENE_VARIATION**2)
        log_ratio = np.clip(log_ratio - np.median(log_ratio), -LARGEST_CHANGE, LARGEST_CHANGE)
        level = np.log(usual)
        return Change(log_ratio - self._trend(log_ratio, weights, np.vander(level - level.mean(), 3)), weights)

    def departure(self, counts: Array) -> Change:
        """Equation 6: the change from the atlas, after regression on the best mixture of its classes and on each."""
        expected = self._levels @ (class_weights(counts[None], self._levels)[0] / self._levels.sum(axis=0)) + FLOOR
        design = np.c_[np.ones(len(counts)), np.log(expected + TRACE), self._log_levels]
        fitted = np.log(expected / expected.sum() * max(counts.sum(), 1))
        for _ in range(ATLAS_ROUNDS):
            mean = np.exp(fitted)
            # Linear in few counts and logarithmic in many, so that a shallow pool is not drawn towards the atlas.
            step = np.log((counts + PSEUDOCOUNT) / (mean + PSEUDOCOUNT)) * (1 + PSEUDOCOUNT / mean)
            observed, weights = fitted + step.clip(-2, 4), 1 / (1 / mean + ATLAS_VARIATION**2)
            fitted = self._trend(observed, weights, design)
        return Change(observed - fitted, weights)

    def less(self, change: Change, other: Change, scale: float) -> Change:
        """One change less a multiple of another."""
        log_ratio = change.log_ratio - scale * other.log_ratio
        weights = 1 / (1 / change.weights + scale**2 / other.weights)
        return Change(log_ratio - self._trend(log_ratio, weights, np.ones(len(weights))), weights)

    def _trend(self, values: Array, weights: Array, design: Array) -> Array:
        design = np.c_[design, self._density]
        weighted = design.T * weights
        return np.asarray(design @ np.linalg.lstsq(weighted @ design, weighted @ values, 1e-10)[0])

    def z(self, change: Change) -> float:
        """Equation 4: how well each odd gene follows the even genes around it, in standard deviations of a shuffle."""
        odd, even = (self._normal_scores(change, genes) for genes in (~self._is_even, self._is_even))
        around, own = self._flanks(even)[~self._is_even], odd[~self._is_even]
        return float(ratio((around - around.mean()) @ own, around.std() * np.sqrt(own @ own), 0))

    def covariance(self, one: Change, other: Change) -> float:
        """Equation 5: that of the two changes' runs, free of each gene's own noise."""
        weights = other.weights * self._is_even
        around = ratio(self._flanks(other.log_ratio * weights), self._flanks(weights), 0)
        weights = one.weights * ~self._is_even
        return float(np.average(one.log_ratio * (around - np.average(around, weights=weights)), weights=weights))

    def amplitude(self, change: Change) -> float:
        return float(np.sqrt(max(self.covariance(change, change), 0)))

    def evidence(self, change: Change, least: float = LEAST_AMPLITUDE) -> float:
        """The z, held below significance where the runs are too faint to be gains and losses."""
        z = self.z(change)
        return z if z < LEAST_Z or self.amplitude(change) >= least else LEAST_Z - 1

    def projection(self, change: Change, on: Change) -> float:
        """How many times `on`'s runs are in `change`."""
        shared = (self.covariance(change, on) + self.covariance(on, change)) / 2
        return shared / max(self.covariance(on, on), LEAST_AMPLITUDE**2)

    def segments(self, change: Change) -> list[Segment]:
        """The stretches that stand out from the strongest of a shuffled genome, in order, none overlapping another."""
        first, last, critical = self._scan
        z = self._stretch_z(self._normal_scores(change, np.ones(len(self._scores), bool)), first, last)
        sums, weights = (np.r_[0, each.cumsum()] for each in (change.log_ratio * change.weights, change.weights))
        means = (sums[last] - sums[first]) / (weights[last] - weights[first])
        means -= np.median(means)
        found, free = [], (np.abs(z) > critical) & (means * np.sign(z) > LEAST_AMPLITUDE)
        while free.any():
            at = np.abs(z * free).argmax()
            found.append(Segment(int(first[at]), int(last[at]), float(means[at]), float(z[at])))
            free &= (first >= last[at]) | (last <= first[at])
        return sorted(found, key=lambda segment: segment.first)

    def _normal_scores(self, change: Change, genes: Array) -> Array:
        """Normal scores of the chosen genes' ranks, and zero for the others. Ranks limit the weight of markers."""
        chosen, scores = np.flatnonzero(genes), np.zeros(len(genes))
        # Genes with no counts tie, and must not be ranked in genomic order.
        chosen = chosen[self._tie_breaks[: len(chosen)].argsort()]
        order = np.argsort((change.log_ratio * np.sqrt(change.weights))[chosen], kind="stable")
        scores[chosen[order]] = self._scores[((np.arange(len(order)) + 0.5) * len(genes) / len(order)).astype(int)]
        return scores

    @cached_property
    def _tie_breaks(self) -> Array:
        return np.random.default_rng(self._seed).random(len(self._scores))

    def _sums(self, values: Array, reach: int) -> Array:
        totals, genes = np.r_[0, values.cumsum()], np.arange(len(values))
        first, last = np.maximum(genes - reach, self._bounds[0]), np.minimum(genes + reach + 1, self._bounds[1])
        return np.asarray(totals[last] - totals[first])

    def _flanks(self, values: Array) -> Array:
        return np.asarray(self._sums(values, max(int(REACH * self._window), 2 * NEAREST)) - self._sums(values, NEAREST))

    @cached_property
    def _scan(self) -> tuple[Array, Array, float]:
        """Stretches from half a window to a whole chromosome, and the z that the strongest reaches by chance."""
        stretches = set()
        for start, end in pairwise(np.flatnonzero(np.diff(self._chromosomes, prepend=-1, append=-1))):
            length = self._window // 2
            while length < end - start:
                starts = [*range(start, end - length, max(length // STARTS_PER_SEGMENT, 1)), end - length]
                stretches |= {(each, each + length) for each in starts}
                length = int(length * SEGMENT_GROWTH)
            stretches.add((start, end))
        (first, last), rng = np.array(sorted(stretches)).T, np.random.default_rng(self._seed)
        null = [np.abs(self._stretch_z(rng.permutation(self._scores), first, last)).max() for _ in range(SHUFFLES)]
        return first, last, float(np.quantile(null, 1 - SEGMENT_LEVEL))

    @staticmethod
    def _stretch_z(scores: Array, first: Array, last: Array) -> Array:
        totals, lengths = np.r_[0, scores.cumsum()], last - first
        return np.asarray(
            (totals[last] - totals[first]) / np.sqrt(np.maximum(lengths * (1 - lengths / len(scores)), 1))
        )
