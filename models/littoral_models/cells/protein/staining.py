"""Intensities as levels: above the background, free of their unit, and alike in like cells of every batch."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from littoral_models.genes.intensities import scale_intensities
from littoral_models.numerics.arrays import Array, Counts, Sparse, sample_rows, take
from littoral_models.numerics.spatial import section_rows

FLOOR, DIM, LEVEL = 0.01, 0.25, 0.75  # the quantiles of a batch's background and dim cells, and of a type's level
MEASURED_CELLS, FEWEST_IN_BATCH, FEWEST_OF_A_TYPE = 12_000, 400, 5
MATCHING_ROUNDS = 4


@dataclass(frozen=True)
class Staining:
    """How each batch shows each marker. The last row of `floors` and `scales` serves batches that were not measured."""

    intensities: Counts
    columns: Array  # each marker's position in `intensities`, or -1
    batches: Array  # of every cell
    floors: Array  # (batches + 1) × markers
    scales: Array
    rows: Array  # the cells that were measured: about as many of each batch
    sample: Array  # their intensities

    @property
    def shape(self) -> tuple[int, int]:
        return self.intensities.shape[0], len(self.columns)

    def __getitem__(self, rows: slice, /) -> Sparse:
        """It reads as a matrix of levels."""
        return sparse.csr_matrix(self.levels(self.intensities[rows], rows))

    def levels(self, block: Sparse, rows: Array | slice) -> Array:
        """`block` holds those rows' intensities."""
        return self._levels(_dense(block, self.columns), self.batches[rows])

    def levels_of(self, rows: Array) -> Array:
        return self.levels(take(self.intensities, rows), rows)

    @property
    def sample_levels(self) -> Array:
        return self._levels(self.sample, self.batches[self.rows])

    def _levels(self, values: Array, batches: Array) -> Array:
        return np.asarray(np.maximum(values - self.floors[batches], 0) / self.scales[batches])

    @property
    def usual(self) -> Array:
        """3 × markers: the median batch's floors and scales, and the level of the dimmer cells."""
        dim = np.quantile(self.sample_levels, DIM, axis=0)
        return np.array([np.median(self.floors[:-1], axis=0), np.median(self.scales[:-1], axis=0), dim], np.float32)

    def starts(self, usual: Array) -> tuple["Staining", ...]:
        """Three guesses at how it stands to another slide: alike in its brightest cells, its dim ones, or its unit.

        The first inflates a marker whose cells are missing here, and the second one that has no background.
        """
        levels, scales = self.sample_levels, self.scales.copy()
        for own in section_rows(batches := self.batches[self.rows]):
            dim = np.quantile(levels[own], DIM, axis=0)
            scales[batches[own[0]]] *= np.divide(dim, usual[2], out=np.ones_like(dim), where=dim * usual[2] > 0)
        same = replace(self, floors=0 * self.floors + usual[0], scales=0 * self.scales + usual[1])
        return self, replace(self, scales=scales), same

    def matched(self, classify: Callable[[Array], Array], wanted: Array | None = None) -> "Staining":
        """Rescaled so that each type stands at one level in every batch: at `wanted` (types × markers), if given.

        A high percentile measures a batch's make-up as much as its staining. `classify` types the sample's levels.
        """
        groups, staining = list(section_rows(self.batches[self.rows])), self
        for _ in range(MATCHING_ROUNDS * (wanted is not None or len(groups) > 1)):
            levels, scales = staining.sample_levels, staining.scales.copy()
            codes = classify(levels)
            target = type_levels(levels, codes, codes.max() + 1) if wanted is None else wanted
            for own in groups:
                found, sizes = type_levels(levels[own], codes[own], len(target)), np.bincount(codes[own] + 1)[1:]
                is_known = (found > 0) & (target > 0)
                weights = is_known * np.sqrt(np.pad(sizes, (0, len(target) - len(sizes))))[:, None]
                ratios = np.divide(found, target, out=np.ones_like(found), where=is_known)
                # The row of ones holds where no type shows the marker.
                ratios, weights = np.r_[ratios, ratios[:1] ** 0], np.r_[weights, weights[:1] * 0 + 1e-3]
                scales[self.batches[self.rows[own[0]]]] *= np.quantile(
                    ratios, 0.5, axis=0, weights=weights, method="inverted_cdf"
                )
            staining = replace(staining, scales=scales)
        return staining


def measure_staining(
    intensities: Counts, columns: Array, batches: Array, candidates: Array, rng: np.random.Generator
) -> Staining:
    groups = [candidates[own] for own in section_rows(batches[candidates])]
    most = max(MEASURED_CELLS // len(groups), FEWEST_IN_BATCH)
    rows = np.sort(np.concatenate([sample_rows(own, most, rng) for own in groups]))
    present, codes = np.unique(batches[rows], return_inverse=True)
    sample = _dense(take(intensities, rows), columns)
    floors = np.array([np.quantile(sample[own], FLOOR, axis=0) for own in section_rows(codes)], np.float32)
    # Every cell of a small core may hold a marker. Only centred values have a background of their own in each batch.
    floors = np.where(floors < 0, floors, np.minimum(floors, np.maximum(np.median(floors, axis=0), 0)))
    scales = scale_intensities(sparse.csr_matrix(np.maximum(sample - floors[codes], 0)), codes).scales
    places = np.full(batches.max() + 2, -1)
    places[present] = np.arange(len(present))
    floors = np.r_[floors, np.median(floors, axis=0, keepdims=True)]
    return Staining(intensities, columns, places[batches], floors, scales, rows, sample)


def type_levels(levels: Array, codes: Array, types: int) -> Array:
    """Types × markers. Zero for a type with too few cells to tell."""
    found = np.zeros((types, levels.shape[1]), np.float32)
    for own in section_rows(codes):
        if len(own) >= FEWEST_OF_A_TYPE:
            found[codes[own[0]]] = np.quantile(levels[own], LEVEL, axis=0)
    return found


def _dense(block: Sparse, columns: Array) -> Array:
    return np.asarray(block.toarray()[:, columns] * (columns >= 0), np.float32)
