"""The spots that a fit learns from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from littoral_models.deconvolution.interface import Spots
from littoral_models.deconvolution.layout import SpotGraph, by_position
from littoral_models.deconvolution.off_tissue import measured_background, probe_background
from littoral_models.errors import InputError
from littoral_models.genes.expression import HOUSEKEEPING, row_totals
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Sparse, block_of, indicator, runs, sample_rows, shares_of
from littoral_models.numerics.parallel import in_threads
from littoral_models.numerics.spatial import section_rows

IMMUNOGLOBULIN = re.compile(r"IG[HKL][ACGMVJ]", re.IGNORECASE)
FEWEST_ROWS = 10
USUAL_ROWS, ROWS_A_SECTION = 3000, 250
MOST_ROWS = 30_000  # of shallow spots, or of very many sections
USUAL_DEPTH = 1000  # shallower spots need more rows to give as many counts
TILE_ROWS = 16
STRONGEST_ROWS = 40
ELIGIBLE_GENES = 4000
LOUDEST_MARKER = 10  # times the median marker's counts: no marker weighs more in a score


@dataclass(frozen=True)
class SpotSample:
    rows: Array  # positions among the spots, by section and place; none is empty
    sections: Array
    positions: Array | None
    genes: Array  # the names of all genes
    measured: Array  # sections × all genes
    counts: Sparse  # these rows × all genes
    least_background: Array  # sections × (ambient, bleeding), as the spots off the tissue show them
    probe_background: Array  # sections: a negative probe's share of the counts; NaN where there is none

    @property
    def width(self) -> int:
        return len(self.genes)

    @cached_property
    def depths(self) -> Array:
        return row_totals(self.counts)

    @cached_property
    def layout(self) -> SpotGraph:
        return SpotGraph(self.sections, len(self.measured), self.positions)

    @cached_property
    def expression(self) -> Array:
        """Each gene's share of the counts, in the sections that measured it."""
        return shares_of(
            self.counts.T @ np.ones(len(self.rows)) / (self.layout.section_sums(self.depths) @ self.measured + 1)
        )

    @cached_property
    def eligible(self) -> Array:
        """A mask of the genes that a fit may choose. One that some sections lack would look variable for that alone."""
        coverage = self.measured.mean(axis=0)
        shared = coverage >= np.sort(coverage)[-min(ELIGIBLE_GENES, self.width)]
        return np.asarray(shared & [not HOUSEKEEPING.fullmatch(name) for name in self.genes])

    @cached_property
    def immunoglobulins(self) -> Array:
        """A mask. Their RNA lies far from the cells that make it, and differs from clone to clone."""
        return np.array([bool(IMMUNOGLOBULIN.match(name)) for name in self.genes])

    def only(self, rows: Array) -> "SpotSample":
        """Some rows of one section."""
        section = self.sections[rows[:1]]
        by_section = {
            name: getattr(self, name)[section] for name in ("measured", "least_background", "probe_background")
        }
        positions = None if self.positions is None else self.positions[rows]
        return replace(
            self, rows=self.rows[rows], sections=0 * rows, positions=positions, counts=self.counts[rows], **by_section
        )

    def marker_scores(self, markers: Sequence[Array]) -> Array:
        """Spots × lists: the markers' share of the counts, relative to the tissue's mean, and smoothed."""
        genes = np.unique(np.concatenate(markers)).astype(int)
        listed, mean = np.array([np.isin(genes, own) for own in markers]), self.expression[genes] + 1e-9
        loudest = LOUDEST_MARKER * np.median(mean) if len(genes) else 1
        # Dividing by the root of the mean lies between trusting every count and trusting every marker alike.
        weights = (listed * np.sqrt(np.minimum(mean, loudest)) / mean).T.astype(np.float32)
        usual = (self.measured[:, genes] * mean) @ weights + 1e-12
        return self.layout.smoothed(self.counts[:, genes] @ weights / self.depths[:, None] / usual[self.sections])

    def likeness(self, markers: Sequence[Array]) -> float:
        """The greatest correlation, within sections, of a list's share of the counts with that of the neighbours."""
        shares = np.array([self.counts[:, own].sum(axis=1).A1 / self.depths for own in markers]).T
        return float(self.layout.autocorrelation(self.layout.within_sections(shares)).max())

    def coherence(self, markers: Sequence[Array]) -> Array:
        """For each list, from 0 to 1: how far its markers vary together within sections, as Cronbach's alpha."""
        alphas = np.ones(len(markers))
        for place, own in enumerate(markers):
            shares = self.counts[:, own[self.expression[own] > 0]].toarray() / self.depths[:, None]
            residuals = self.layout.within_sections(shares) * np.sqrt(self.depths)[:, None]
            if (count := shares.shape[1]) > 1:
                total = (residuals / (residuals.std(axis=0) + 1e-12)).sum(axis=1).var()
                alphas[place] = (1 - count / (total + 1e-12)) * count / (count - 1)
        return alphas.clip(0, 1)

    def deepened(self, depth: float) -> "SpotSample":
        """With shallow spots summed with their neighbours, until the usual sum of a section has about these counts."""
        if self.positions is None:
            return self
        leaders = np.arange(len(self.rows))
        for rows in section_rows(np.where(np.isfinite(self.positions).all(axis=1), self.sections, -1)):
            size = int(min(depth / np.median(self.depths[rows]), len(rows) / ROWS_A_SECTION))
            if size > 1:
                # A tree lists nearby spots together, so these are spread evenly.
                centres = rows[cKDTree(self.positions[rows], size).indices[size // 2 :: size]]
                leaders[rows] = centres[cKDTree(self.positions[centres]).query(self.positions[rows])[1]]
        kept, sums = np.unique(leaders, return_inverse=True)
        if len(kept) == len(leaders):
            return self
        places = {name: getattr(self, name)[kept] for name in ("rows", "sections", "positions")}
        return replace(self, counts=indicator(sums, len(kept)) @ self.counts, **places)


def draw_sample(spots: Spots, markers: Sequence[Array] = (), seed: int = 0, monitor: Monitor = SILENT) -> SpotSample:
    """As many spots as the estimate needs, in one pass. Each marker list's strongest spots are kept, however rare."""
    total, width = spots.counts.shape
    inside = np.ones(total, bool) if spots.in_tissue is None else spots.in_tissue
    order = by_position(spots.sections, spots.positions)
    drawn = _tiles(spots, order[inside[order]], np.random.default_rng(seed))
    listed = np.zeros((width, len(markers) + 1), np.float32)
    listed[:, -1] = 1
    for column, own in enumerate(markers):
        listed[own, column] = 1
    strongest, depths = np.zeros((STRONGEST_ROWS, len(markers))), np.empty(total, np.float32)
    kept_rows, kept_scores, parts = [], [], []

    def summed(span: slice) -> tuple[slice, Sparse, Array]:
        block = block_of(spots.counts, span)
        return span, block, block @ listed

    for span, block, sums in in_threads(summed, runs(0, total, 4096)):
        monitor.report("Sampling spots", span.start, total)
        depths[span] = sums[:, -1]
        usable = inside[span] & (sums[:, -1] > 0)
        # The root of depth keeps a shallow spot with one stray count from outranking real ones.
        scores = sums[:, :-1] * (usable / np.sqrt(sums[:, -1] + 1))[:, None]
        strongest = np.partition(np.r_[strongest, scores], -STRONGEST_ROWS, axis=0)[-STRONGEST_ROWS:]
        keep = np.flatnonzero(usable & (drawn[span] | (scores > strongest.min(axis=0)).any(axis=1)))
        kept_rows.append(keep + span.start)
        kept_scores.append(scores[keep])
        parts.append(block[keep])
    rows = np.concatenate(kept_rows)
    final = np.flatnonzero(drawn[rows] | (np.concatenate(kept_scores) > strongest.min(axis=0)).any(axis=1))
    final = final[np.argsort(np.argsort(order)[rows[final]])]
    rows, counts = rows[final], sparse.vstack(parts, format="csr")[final]
    if len(rows) < FEWEST_ROWS:
        raise InputError(
            "TOO_FEW_SPOTS",
            f"Only {len(rows)} spots in the tissue have any counts, and a fit needs at least {FEWEST_ROWS}. "
            "Check that the file holds the section's raw counts.",
        )
    measured = np.ones((int(spots.sections.max()) + 1, width), bool) if spots.measured is None else spots.measured
    positions = None if spots.positions is None else spots.positions[rows]
    backgrounds = (measure(spots, depths, len(measured)) for measure in (measured_background, probe_background))
    return SpotSample(rows, spots.sections[rows], positions, spots.genes, measured, counts, *backgrounds)


def _tiles(spots: Spots, inside: Array, rng: np.random.Generator) -> Array:
    """A mask of the rows to learn from, among those `inside`. They come in tiles, which keep their neighbours."""
    drawn = np.zeros(len(spots.sections), bool)
    if len(inside) <= 2 * USUAL_ROWS:
        drawn[inside] = True
        return drawn
    first = inside.min()
    depth = row_totals(spots.counts[first : first + USUAL_ROWS])
    # In doublings, so that which rows come first seldom matters.
    shallow = 2 ** round(np.log2(max(USUAL_DEPTH / np.median(depth[depth > 0]), 1))) if depth.any() else 1
    wanted, tile = min(USUAL_ROWS * shallow, MOST_ROWS), TILE_ROWS * shallow
    least = min(ROWS_A_SECTION, max(MOST_ROWS // (int(spots.sections.max()) + 1), TILE_ROWS))
    for places in section_rows(spots.sections[inside]):
        rows = inside[places]
        quota = max(int(wanted * len(rows) / len(inside)), least)
        if 2 * quota >= len(rows) or spots.positions is None or not np.isfinite(spots.positions[rows]).all():
            drawn[sample_rows(rows, max(quota, len(rows) * (2 * quota >= len(rows))), rng)] = True
        else:
            points, size = spots.positions[rows], min(tile, max(quota // TILE_ROWS, TILE_ROWS))
            centres = points[rng.choice(len(rows), quota // size, replace=False)]
            drawn[rows[cKDTree(points, balanced_tree=False).query(centres, size)[1]]] = True
    return drawn
