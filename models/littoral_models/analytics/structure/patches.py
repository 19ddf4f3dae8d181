"""The separate patches in which a label prevails, within one section. See docs/methods/structures.md."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special
from scipy.sparse.csgraph import connected_components

from littoral_models.analytics.structure.footprint import Footprint
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.spatial import radius_graph
from littoral_models.numerics.statistics import ratio

LEVELS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2)  # of equally good ones, the first is taken
# Bandwidths in spacings, and how far a cell's own label then moves the level: for sharp objects, and for mixed ones.
SMOOTHINGS = ((1.0, 0.3), (1.8, 0.0))
EDGE_COST = 1.0  # in log likelihood, for each spacing of outline
NECK, BODY = 1.5, 3.0  # half-widths, in spacings: two bodies that only a neck joins are two patches
RIM, RIM_GAP = 0.8, 4.0  # in a patch's own spacings: its reach beyond its cells, and the dents in it that are bridged
TINY = np.float32(1e-9)
# Each is a level, the image of the connected patches above it, and the length of each one's outline in spacings.
Candidates = Iterator[tuple[float, Array, Array]]


@dataclass(frozen=True)
class Evidence:
    """Each row's share of a label, and the number of cells or molecules on which it rests: zero if it is unknown."""

    shares: Array
    trials: Array

    def at(self, rows: Array) -> "Evidence":
        return Evidence(self.shares[rows], self.trials[rows])


@dataclass(frozen=True)
class Patches:
    image: Array  # each pixel's patch, from 1; zero for none
    level: float


def find_patches(
    footprint: Footprint,
    evidence: Evidence,
    levels: Sequence[float],
    fewest: int,
    *,
    test_spots: bool = False,
    within: Array | None = None,
) -> Patches:
    """At the level that describes the section best. A patch must stand out from the rest by more than chance.

    That is asked of spots only with `test_spots`, since a spot's label or proportions have no number of trials.
    `within` is an image of where to look.
    """
    hits, trials = evidence.shares * evidence.trials, evidence.trials
    candidates = _spot_candidates if footprint.is_spots else _cell_candidates
    is_tested = test_spots or not footprint.is_spots
    members = (trials > 0) * (1 if footprint.is_spots else evidence.shares)
    best, best_score = None, -np.inf
    for level, image, edges in candidates(footprint, evidence, levels, footprint.mask if within is None else within):
        codes, count = footprint.at_rows(image), len(edges)
        own_hits, own_trials, sizes = (np.bincount(codes, each, count) for each in (hits, trials, members))
        shares = ratio(own_hits, own_trials, 0)
        costs = is_tested * (np.log(len(trials)) + EDGE_COST * edges)
        kept = (sizes >= fewest) & (np.arange(count) > 0)
        while True:  # equation 3; each patch that fails joins the rest
            rest = own_hits[~kept].sum(), own_trials[~kept].sum()
            usual = (rest[0] + 0.5) / (rest[1] + 1)
            gains = _likelihood(own_hits, own_trials, shares) - _likelihood(own_hits, own_trials, usual) - costs
            failed = kept & ((gains <= 0) | (shares <= usual)) & is_tested
            if not failed.any():
                break
            kept &= ~failed
        score = gains[kept].sum() + _likelihood(hits.sum(), trials.sum(), usual)
        if best is None or score > best_score + 1e-6:
            best, best_score = (image, kept, level), score
    assert best is not None
    image, kept, level = best
    return Patches((np.cumsum(kept, dtype=np.int32) * kept)[image], level)


def tidied(footprint: Footprint, image: Array, fewest: int) -> Array:
    """With gaps of fewer than `fewest` cells filled, loose rims trimmed, and bodies cut apart at their necks."""
    if footprint.is_spots or not image.any():
        return image
    gaps, count = ndimage.label(image == 0)
    is_small = np.bincount(footprint.at_rows(gaps), minlength=count + 1) < fewest
    is_small[gaps[~footprint.mask]] = False
    image, count = ndimage.label((image > 0) | is_small[gaps])
    cells = np.bincount(footprint.pixels, minlength=image.size).reshape(image.shape)
    for code, box in enumerate(ndimage.find_objects(image), 1):
        own = image[box] == code
        image[box][own & ~_around(cells[box] * own, own)] = 0
        if min(image[box].shape) * footprint.side < 2 * BODY * footprint.spacing:
            continue
        own = np.pad(image[box] == code, 1)
        depths = ndimage.distance_transform_edt(own) * footprint.side / footprint.spacing
        cores = ndimage.label(depths > NECK)[0]
        if len(bodies := np.unique(cores[depths > BODY])) > 1:
            from skimage.segmentation import watershed

            seeds = np.where(np.isin(cores, bodies), np.searchsorted(bodies, cores) + 1, 0)
            parts = watershed(-depths, seeds, mask=own, connectivity=2)[1:-1, 1:-1]
            image[box][parts > 1] = count + parts[parts > 1] - 1
            count += len(bodies) - 1
    return np.asarray(image)


def _around(cells: Array, patch: Array) -> Array:
    """The patch, less its rim beyond its cells. Beside loose stroma, their tiles reach far out."""
    spacing = np.sqrt(np.count_nonzero(patch) / max(cells.sum(), 1))
    margin = int(RIM_GAP * spacing) + 2
    near = ndimage.distance_transform_edt(np.pad(cells, margin) == 0) <= RIM_GAP * spacing
    depths = ndimage.distance_transform_edt(ndimage.binary_fill_holes(near))
    return np.asarray((depths[margin:-margin, margin:-margin] > (RIM_GAP - RIM) * spacing) | (cells > 0))


def _cell_candidates(footprint: Footprint, evidence: Evidence, levels: Sequence[float], mask: Array) -> Candidates:
    """Equation 2."""
    hits, weights = (footprint.spread(each) for each in (evidence.shares * evidence.trials, evidence.trials))
    own = (2 * hits - weights) / (weights + TINY) * mask
    across, along = mask[1:] & mask[:-1], mask[:, 1:] & mask[:, :-1]
    for bandwidth, own_say in SMOOTHINGS:
        sigma = bandwidth * footprint.spacing / footprint.side
        sums, totals = (ndimage.gaussian_filter(each, sigma, truncate=3) for each in (hits, weights))
        local = sums / (totals + TINY) * mask
        for level in levels:
            inside = local + own_say * min(level, 1 - level) * own > level
            image, count = ndimage.label(inside)
            edges = np.zeros(count + 1)
            for one, other, in_tissue in ((np.s_[1:], np.s_[:-1], across), (np.s_[:, 1:], np.s_[:, :-1], along)):
                is_edge = (inside[one] != inside[other]) & in_tissue
                edges += np.bincount(image[one][is_edge] + image[other][is_edge], minlength=count + 1)
            yield level, image, edges * (np.pi / 4 * footprint.side / footprint.spacing)


def _spot_candidates(footprint: Footprint, evidence: Evidence, levels: Sequence[float], mask: Array) -> Candidates:
    """A spot already averages many cells, so nothing is smoothed."""
    graph = radius_graph(footprint.points, np.zeros(len(footprint.points), int))
    is_known = (evidence.trials > 0) & footprint.at_rows(mask)
    for level in levels:
        rows, codes = np.flatnonzero((evidence.shares > level) & is_known), np.zeros(graph.shape[0])
        count, found = connected_components(graph[rows][:, rows], directed=False)
        codes[rows] = found + 1
        yield level, footprint.spread(codes).astype(np.int32), np.zeros(count + 1)


def _likelihood(hits: Array, trials: Array, share: Array | float) -> Array:
    return np.asarray(special.xlogy(hits, share) + special.xlogy(np.maximum(trials - hits, 0), 1 - share + 1e-12))
