"""The spots and genes in which states are looked for, and the directions in which those spots differ."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from littoral_models.deconvolution.interface import Spots
from littoral_models.deconvolution.sample import SpotSample, draw_sample
from littoral_models.errors import InputError
from littoral_models.genes.expression import HOUSEKEEPING, row_totals
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Sparse, indicator
from littoral_models.numerics.spatial import neighbour_graph

NEIGHBOURS = 6
GENES = 1500
FEWEST_ROWS = 20
FEWEST_GENES = 10
# A spot's own variation keeps at least this weight beside what it shares with its neighbours.
LEAST_OWN = 0.05
# Ribosomal and other structural RNA, and nuclear copies of mitochondrial genes: they vary with handling.
STRUCTURAL = re.compile(r"RNA?(5|5[-.]8|18|28|45)S.*|RN7S[KL].*|MTRNR2L\d+|MT(ND|CO|ATP|CYB)\w*P\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Survey:
    sample: SpotSample
    sections: Array  # renumbered from zero
    genes: Array  # positions of the informative genes, ascending
    counts: Array  # sample rows × those genes
    depth: Array
    neighbours: Sparse  # rows × rows; `neighbours @ x` is the mean over each row's neighbours

    @property
    def capacity(self) -> int:
        """The most programmes that so many spots and genes can tell apart."""
        return min(len(self.counts) // 5, len(self.genes) // 2)


def can_mark(genes: Iterable[str]) -> Array:
    return np.array([not (HOUSEKEEPING.fullmatch(name) or STRUCTURAL.fullmatch(name)) for name in genes])


def survey_spots(spots: Spots, markers: Sequence[Array] = (), seed: int = 0, monitor: Monitor = SILENT) -> Survey:
    """A sample of the spots, and their most variable genes together with every marker."""
    sample = draw_sample(spots, markers, seed, monitor=monitor)
    rows, counts = sample.rows, sample.counts
    _check_size(len(rows), FEWEST_ROWS, "spots with counts")
    everywhere = sample.measured[np.unique(sample.sections)].all(axis=0)
    detections = counts.getnnz(axis=0)
    common = everywhere & (detections >= min(10, len(rows) // 10))
    eligible = np.flatnonzero(common & can_mark(spots.genes))
    _check_size(len(eligible), FEWEST_GENES, "genes that every section measured and several spots express")
    candidates = counts[:, eligible]
    depth = np.maximum(row_totals(candidates), 1)
    genes = np.sort(eligible[np.argsort(-_excess_variance(candidates, depth), kind="stable")[:GENES]])
    for listed in markers:
        genes = np.union1d(genes, listed[everywhere[listed] & (detections[listed] > 0)]).astype(np.int64)

    sections = np.unique(sample.sections, return_inverse=True)[1]
    graph = sparse.csr_matrix((len(rows), len(rows)), dtype=np.float32)
    if sample.positions is not None:
        located = np.isfinite(sample.positions).all(axis=1)
        graph = neighbour_graph(sample.positions, np.where(located, sections, -1), NEIGHBOURS)
    neighbours = sparse.diags(1 / np.maximum(graph.getnnz(axis=1), 1), dtype=np.float32) @ graph
    return Survey(sample, sections, genes, counts[:, genes].toarray(), depth, neighbours)


def embed(survey: Survey, components: int, rng: np.random.Generator) -> tuple[Array, float]:
    """Rows × components, and how far (0 to 1) neighbouring spots resemble each other.

    Cells of one state differ from each other at random, but composition changes smoothly. So the more neighbours
    agree, the more the axes are chosen by what they share. Differences between sections choose no axis.
    """
    logged = np.log1p(survey.counts * (np.median(survey.depth) / survey.depth)[:, None])
    members = indicator(survey.sections, survey.sections.max() + 1)
    within = logged - (members @ logged / members.getnnz(axis=1)[:, None]).astype(np.float32)[survey.sections]
    scale = 1 / np.sqrt(within.std(axis=0) + 1e-3)
    within *= scale

    basis = rng.standard_normal((within.shape[1], min(components + 15, *within.shape)), np.float32)
    itself = sparse.identity(len(within), np.float32, format="csr")
    leading = within @ _axes(within, itself, basis[:, :12])[1][:, :5]
    agreement = (leading * (survey.neighbours @ leading)).sum(axis=0) / ((leading**2).sum(axis=0) + 1e-9)
    coherence = float(np.clip(agreement.max(), 0, 1))
    own = max(LEAST_OWN, (1 - coherence) ** 2)
    strengths, axes = _axes(within, own * itself + (1 - own) * survey.neighbours, basis)
    points = (logged - logged.mean(axis=0)) * scale @ axes[:, :components]
    return points / (points.std(axis=0) + 1e-9) * np.maximum(strengths[:components], 0) ** 0.25, coherence


def has_structure(survey: Survey, rng: np.random.Generator) -> bool:
    """Whether genes vary together by more than they do once each is shuffled among the spots."""
    expected = np.outer(survey.depth, survey.counts.sum(axis=0) / survey.depth.sum())
    residuals = (survey.counts - expected) / np.sqrt(expected + 1e-9)
    residuals /= residuals.std(axis=0) + 1e-9
    basis = rng.standard_normal((residuals.shape[1], 10), np.float32)
    itself = sparse.identity(len(residuals), np.float32, format="csr")
    real, shuffled = (_axes(values, itself, basis)[0][0] for values in (residuals, rng.permuted(residuals, axis=0)))
    return bool(real > 1.25 * shuffled)


def _axes(centred: Array, coupling: Sparse, basis: Array) -> tuple[Array, Array]:
    """The leading eigenvalues and eigenvectors of `centred.T @ coupling @ centred`, by subspace iteration."""
    for _ in range(5):
        basis = np.linalg.qr(centred.T @ (coupling @ (centred @ basis)))[0]
    projected = centred @ basis
    small = projected.T @ (coupling @ projected)
    values, vectors = np.linalg.eigh((small + small.T) / (2 * len(centred)))
    return values[::-1], basis @ vectors[:, ::-1]


def _excess_variance(counts: Sparse, depth: Array) -> Array:
    """Each gene's summed squared Pearson residual, clipped so that no few spots can choose a gene."""
    totals = np.bincount(counts.indices, counts.data, counts.shape[1])
    expected = np.repeat(depth, np.diff(counts.indptr)) * (totals / depth.sum()).astype(np.float32)[counts.indices]
    squares = np.minimum((counts.data - expected) ** 2 / (expected + 0.01 * expected**2), 100)
    # A zero's squared residual is its expectation, so the zeros together give what the other spots leave of the total.
    return np.asarray(totals + np.bincount(counts.indices, squares - expected, counts.shape[1]))


def _check_size(found: int, needed: int, what: str) -> None:
    if found < needed:
        raise InputError(
            "TOO_LITTLE_DATA",
            f"Finding states needs at least {needed} {what}, and the data has {found}. Supply markers instead.",
        )
