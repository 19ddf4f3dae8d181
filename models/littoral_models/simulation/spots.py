"""Spots of known composition: reference cells, laid out on smooth random fields and summed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import ndimage, sparse
from scipy.special import ndtr

from littoral_models.deconvolution.interface import UNASSIGNED
from littoral_models.errors import InputError
from littoral_models.genes.expression import log_normalise, normalise, principal_axes, row_totals
from littoral_models.numerics.arrays import Array, Sparse, indicator
from littoral_models.numerics.spatial import radius_graph
from littoral_models.simulation.reference import LabelledCells

PITCH_MICRONS = 100.0
FIELD_SPREAD = 2.0
REGIONAL_CAPTURE = 0.5  # log-scale s.d. of capture from place to place, at the most regional variation
# A state below this share of its spot's commonest is absent there, so that the truth has real zeros.
TRACE = 0.1
BALANCING_SPOTS = 20_000
CHUNK_ROWS = 1024
MOST_SHARES = 100_000_000


@dataclass(frozen=True)
class SpotDesign:
    spots: int = 2500  # in each section
    sections: int = 1
    cells_per_spot: float = 10.0
    depth: float = 4000.0  # the median spot's counts
    capture_spread: float = 0.25  # log-scale s.d. of the share of its RNA that a spot captures
    patch_size: float = 6.0  # the fields' length scale, in spots
    abundance: tuple[float, ...] | None = None  # each state's relative share of cells; zero leaves it out
    composition_shift: float = 0.0  # log-scale s.d. of a state's abundance between sections
    batch_effect: float = 0.0  # log-scale s.d. of a gene's capture between sections
    ambient: float = 0.0  # the share of counts that drifted in from the whole section
    ambient_bias: float = 0.0  # ambient RNA favours a gene by this power of its highest level in any state
    bleeding: float = 0.0  # the share of a spot's RNA that lands in the spots beside it
    mixing: float = 0.0  # the share of each spot's cells drawn from the section's mean, so that none is pure
    size_spread: float = 0.0  # log-scale s.d. of RNA per cell between states, beyond the reference's own
    regional_variation: float = 0.0  # from 0 to 1: how far a state's cells, and capture, differ from place to place
    tumour: int | None = None  # the state whose expression differs by section
    patient_effect: float = 1.0  # log-scale s.d. of that difference, for each gene


@dataclass(frozen=True)
class MixedCounts:
    """Spots × genes, drawn only when asked for. A row has the same counts however it is sliced."""

    members: Sparse  # spots × reference cells
    strays: Sparse  # likewise: the parts of neighbours' cells' RNA that reach each spot
    cells: Sparse
    capture: Array  # a spot
    gene_capture: Array  # sections × genes
    sections: Array
    ambient_counts: float  # a spot
    ambient_profiles: Array  # sections × genes
    seed: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.members.shape[0], self.cells.shape[1]

    def __getitem__(self, rows: slice, /) -> Sparse:
        start, stop, _ = rows.indices(self.shape[0])
        if stop <= start:
            return sparse.csr_matrix((0, self.shape[1]), dtype=np.float32)
        first = start // CHUNK_ROWS
        drawn = sparse.vstack([self._chunk(n) for n in range(first, (stop - 1) // CHUNK_ROWS + 1)], format="csr")
        return drawn[start - first * CHUNK_ROWS : stop - first * CHUNK_ROWS]

    def _chunk(self, number: int) -> Sparse:
        rng = np.random.default_rng([self.seed, number])
        rows = slice(number * CHUNK_ROWS, (number + 1) * CHUNK_ROWS)
        summed, rate = self._summed(self.members, rows)
        molecules = np.rint(summed.data).astype(np.int64)
        # Thinning adds no noise beyond sampling; only what exceeds the reference's depth is drawn afresh.
        drawn = rng.binomial(molecules, np.minimum(rate, 1)) + rng.poisson(molecules * np.maximum(rate - 1, 0))
        summed.data = drawn.astype(np.float32)
        landed = np.repeat(np.arange(summed.shape[0]), rng.poisson(self.ambient_counts, summed.shape[0]))
        genes, sections = np.empty_like(landed), self.sections[rows][landed]
        for section in np.unique(sections):
            here = sections == section
            genes[here] = rng.choice(summed.shape[1], here.sum(), p=self.ambient_profiles[section])
        bled, rate = self._summed(self.strays, rows)
        bled.data = rng.poisson(bled.data * rate).astype(np.float32)
        return summed + bled + sparse.csr_matrix((np.ones(len(landed), np.float32), (landed, genes)), summed.shape)

    def _summed(self, members: Sparse, rows: slice) -> tuple[Sparse, Array]:
        """The molecules of these cells in these spots, and the share of each that is captured."""
        # Transposing twice sorts each row's genes in linear time.
        summed = (members[rows] @ self.cells).tocsc().tocsr()
        spot = np.repeat(np.arange(summed.shape[0]), np.diff(summed.indptr))
        return summed, self.capture[rows][spot] * self.gene_capture[self.sections[rows][spot], summed.indices]


@dataclass(frozen=True)
class SimulatedSpots:
    counts: MixedCounts  # `counts[:]` is the whole CSR matrix
    cells: Array  # spots × states: how many cells of each
    positions: Array  # in micrometres
    sections: Array
    states: tuple[str, ...]
    genes: tuple[str, ...]

    @property
    def truth(self) -> pd.DataFrame:
        """Each state's share of the spot's cells."""
        return pd.DataFrame(self.cells / self.cells.sum(axis=1, keepdims=True), columns=list(self.states))

    def truth_without(self, unlisted: Sequence[str]) -> pd.DataFrame:
        """The truth for a marker list that lacks these states."""
        truth, missing = self.truth, list(set(unlisted))
        return truth.drop(columns=missing).assign(**{UNASSIGNED: truth[missing].sum(axis=1)}) if missing else truth


def simulate_spots(reference: LabelledCells, design: SpotDesign, seed: int = 0) -> SimulatedSpots:
    abundance = _checked_abundance(reference, design)
    rng = np.random.default_rng(seed)
    side = int(np.ceil(np.sqrt(design.spots)))
    parts = []
    for _ in range(design.sections):
        shifted = abundance * rng.lognormal(0, design.composition_shift, len(abundance))
        shares = _shares(side, design, shifted / shifted.sum(), rng)
        shares += design.mixing * (shares.mean(axis=0) - shares)
        parts.append(rng.multinomial(1 + rng.poisson(design.cells_per_spot - 1, design.spots), shares))
    cells, sections = np.concatenate(parts).astype(np.int32), np.repeat(np.arange(design.sections), design.spots)
    grid = PITCH_MICRONS * (np.column_stack(np.divmod(np.arange(design.spots), side)[::-1]) + 0.5)
    positions = np.tile(grid, (design.sections, 1))

    def regions() -> Array:
        return np.concatenate([_field(side, design, rng) for _ in range(design.sections)])

    source = sparse.csr_matrix(reference.counts, dtype=np.float32)
    members = _choose_cells(cells, reference, design.regional_variation, regions, rng)
    capture = rng.lognormal(0, design.capture_spread, len(cells))
    if design.regional_variation:
        capture *= np.exp(REGIONAL_CAPTURE * design.regional_variation * regions())
    if design.size_spread:
        sizes = rng.lognormal(0, design.size_spread, len(abundance))
        source = _resampled(sparse.diags(sizes[reference.codes] / sizes.min()) @ source, rng)
    peaks = normalise(indicator(reference.codes, len(abundance)) @ source, 1).toarray().max(axis=0)
    if design.tumour is not None:
        members, source = _with_patients(members, source, reference.codes == design.tumour, sections, design, rng)

    rna = members @ row_totals(source)
    if not np.median(rna) > 0:
        raise InputError("EMPTY_REFERENCE", "Most labelled cells of the reference have no counts. Filter them out.")
    capture *= design.depth * (1 - design.ambient) * (1 - design.bleeding) / np.median(capture * rna)
    pooled = (indicator(sections, design.sections) @ members @ source).toarray().astype(np.float64)
    gene_capture = rng.lognormal(0, design.batch_effect, pooled.shape)
    gene_capture /= (gene_capture @ pooled.sum(axis=0) / pooled.sum())[:, None]
    ambient = pooled * gene_capture * peaks**design.ambient_bias
    strays = sparse.csr_matrix(members.shape, dtype=np.float32)
    if design.bleeding:
        strays = design.bleeding / (1 - design.bleeding) * normalise(radius_graph(positions, sections), 1) @ members
    ambient_part = design.depth * design.ambient, ambient / ambient.sum(axis=1, keepdims=True)
    counts = MixedCounts(members, strays, source, capture, gene_capture, sections, *ambient_part, seed)
    return SimulatedSpots(counts, cells, positions, sections, reference.states, reference.genes)


def _resampled(rates: Sparse, rng: np.random.Generator) -> Sparse:
    """Whole counts with these means."""
    whole = sparse.csr_matrix(rates, dtype=np.float32)
    whole.data = np.floor(whole.data + rng.random(whole.nnz)).astype(np.float32)
    return whole


def _with_patients(
    members: Sparse, source: Sparse, is_tumour: Array, sections: Array, design: SpotDesign, rng: np.random.Generator
) -> tuple[Sparse, Sparse]:
    """Each section draws from a copy of the tumour's cells with its own level of each gene."""
    tumour, copies = source[is_tumour], []
    if tumour.nnz * design.sections > MOST_SHARES:
        raise InputError("BAD_DESIGN", "This tissue cannot be simulated: too many sections have their own tumour.")
    for _ in range(design.sections):
        changed = tumour @ sparse.diags(rng.lognormal(0, design.patient_effect, source.shape[1]))
        copies.append(_resampled(changed * (tumour.sum() / changed.sum()), rng))
    first = source.shape[0] + np.repeat(sections, np.diff(members.indptr)) * tumour.shape[0]
    chosen = np.where(is_tumour[members.indices], first + np.cumsum(is_tumour)[members.indices] - 1, members.indices)
    source = sparse.vstack([source, *copies], format="csr")
    return sparse.csr_matrix((members.data, chosen, members.indptr), (len(sections), source.shape[0])), source


def _checked_abundance(reference: LabelledCells, design: SpotDesign) -> Array:
    spreads: tuple[float, ...] = (
        design.capture_spread,
        design.patch_size,
        design.composition_shift,
        design.batch_effect,
    )
    spreads += (design.size_spread, design.patient_effect, design.ambient_bias)
    for holds, rule in [
        (design.spots >= 1 and design.sections >= 1, "there must be at least one section and one spot"),
        (
            design.spots * design.sections * len(reference.states) <= MOST_SHARES,
            f"spots × states is over {MOST_SHARES:,}",
        ),
        (1 <= design.cells_per_spot <= 1000, "cells_per_spot must be from 1 to 1,000"),
        (1 <= design.depth <= 1e6, "depth must be from 1 to 1,000,000"),
        (0 <= design.ambient < 1 and 0 <= design.bleeding < 1, "ambient and bleeding must be at least 0 and below 1"),
        (0 <= design.mixing <= 1 and 0 <= design.regional_variation <= 1, "a share must be from 0 to 1"),
        (all(0 <= spread <= 1000 for spread in spreads), "patch_size and the spreads must not be negative or huge"),
        (max(design.capture_spread, *spreads[2:]) <= 3, "a log-scale spread must be at most 3"),
    ]:
        if not holds:
            raise InputError("BAD_DESIGN", f"This tissue cannot be simulated: {rule}.")
    available = np.bincount(reference.codes[reference.codes >= 0], minlength=len(reference.states)) > 0
    abundance = np.asarray(available if design.abundance is None else design.abundance, dtype=float)
    if abundance.shape != available.shape or not (np.isfinite(abundance) & (abundance >= 0)).all():
        raise InputError("BAD_DESIGN", f"Give one abundance of zero or more for each of the {len(available)} states.")
    if (lacking := np.flatnonzero((abundance > 0) & ~available)).size:
        name = reference.states[lacking[0]]
        raise InputError("BAD_DESIGN", f"The reference has no cell of {name!r}. Set its abundance to zero.")
    if not abundance.any():
        raise InputError("BAD_DESIGN", "No state has any cells to draw. Give one a positive abundance.")
    return abundance


def _shares(side: int, design: SpotDesign, abundance: Array, rng: np.random.Generator) -> Array:
    """Spots × states, varying smoothly, with column means close to `abundance`."""
    weights = np.exp(FIELD_SPREAD * np.column_stack([_field(side, design, rng) for _ in abundance]))
    sample = weights[:: max(1, design.spots // BALANCING_SPOTS)]
    scale = abundance.copy()
    for _ in range(40):
        scale *= np.clip(abundance / np.maximum(_without_traces(sample * scale).mean(axis=0), 1e-9), 0.25, 4) ** 0.5
    return _without_traces(weights * scale)


def _without_traces(weights: Array) -> Array:
    kept = np.where(weights >= TRACE * weights.max(axis=1, keepdims=True), weights, 0)
    return np.asarray(kept / kept.sum(axis=1, keepdims=True))


def _field(side: int, design: SpotDesign, rng: np.random.Generator) -> Array:
    """A standardised Gaussian process with a squared-exponential kernel: white noise, blurred."""
    length = min(design.patch_size * rng.gamma(18, 1 / 18), side)
    padded = side + int(3 * length)
    spectrum = np.fft.rfft2(rng.standard_normal((padded, padded)))
    blurred = np.fft.irfft2(ndimage.fourier_gaussian(spectrum, length / np.sqrt(2), n=padded), (padded, padded))
    field = blurred[:side, :side].ravel()[: design.spots]
    return np.asarray((field - field.mean()) / max(field.std(), 1e-12))


def _choose_cells(
    cells: Array, reference: LabelledCells, regional: float, regions: Callable[[], Array], rng: np.random.Generator
) -> Sparse:
    """Spots × reference cells: how often each cell is drawn into each spot.

    With regional variation, a state's cells are ranked on their first principal component, and a field picks the rank.
    """
    pools = indicator(reference.codes, cells.shape[1])
    state = np.repeat(np.tile(np.arange(cells.shape[1], dtype=np.int32), len(cells)), cells.ravel())
    places = rng.integers(pools.indptr[state], pools.indptr[state + 1], dtype=np.int32)
    starts = np.r_[0, np.cumsum(cells.sum(axis=1))]
    for code in np.flatnonzero(cells.any(axis=0) & (regional > 0)):
        pool = pools.indices[pools.indptr[code] : pools.indptr[code + 1]]
        logged = log_normalise(reference.counts[pool], 1e3).toarray()
        pool[:] = pool[np.argsort(logged @ principal_axes(logged, 1, rng)[1][:, 0])]
        field = np.repeat(regions(), cells[:, code])
        rank = ndtr(regional * field + np.sqrt(1 - regional**2) * rng.standard_normal(len(field)))
        places[state == code] = pools.indptr[code] + np.minimum(rank * len(pool), len(pool) - 1).astype(np.int32)
    values = np.ones(len(places), np.float32), pools.indices[places], starts
    return sparse.csr_matrix(values, shape=(len(cells), len(reference.codes)))
