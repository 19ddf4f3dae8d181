"""Types for protein intensities (CODEX and its kin), which no count likelihood may see."""

import numpy as np
from scipy import sparse

from littoral_models.cells.annotation import NAMED_RESOLUTION, RESOLUTION, Annotation, Cells, TypedSample
from littoral_models.cells.calls import UNKNOWN, empty_calls, record_calls
from littoral_models.cells.groups import COMPONENTS, NEIGHBOURS
from littoral_models.cells.naming import Markers, name_intensities, numbered
from littoral_models.cells.sample import MOST_CELLS, require_cells
from littoral_models.genes.expression import principal_axes, row_totals
from littoral_models.genes.intensities import ScaledIntensities, scale_intensities
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, blocks, sample_rows, take
from littoral_models.numerics.clustering import cluster
from littoral_models.numerics.k_means import one_hot
from littoral_models.zones.mixture import discriminant, soften

SHUFFLES, LEAST_EXCESS = 5, 1.15
# Folds and debris glow in every channel, whereas no cell is positive for most markers of a real panel.
BRIGHT_SHARE, SMALLEST_PANEL = 0.8, 6


def bright_debris(cells: Cells, sections: Array, seed: int = 0) -> Array:
    """Which cells stand a standard deviation above the mean in nearly every channel."""
    found = np.zeros(len(sections), bool)
    if len(cells.shared) < SMALLEST_PANEL or not len(cells.candidates):
        return found
    rng = np.random.default_rng(seed)
    scaled, rows = _scaled(cells, sections), sample_rows(cells.candidates, MOST_CELLS, rng)
    values = np.arcsinh(take(scaled, rows, cells.shared).toarray())
    positive = np.sinh(values.mean(axis=0) + values.std(axis=0))
    for span, block in blocks(scaled):
        found[span] = (block[:, cells.shared].toarray() > positive).mean(axis=1) > BRIGHT_SHARE
    return found


def annotate_intensities(
    cells: Cells,
    sections: Array,
    markers: Markers | None = None,
    resolution: float | None = None,
    seed: int = 0,
    monitor: Monitor = SILENT,
) -> Annotation:
    """Normalise by a quantile, asinh, z-score, PCA and cluster a sample; a linear discriminant types every cell."""
    require_cells(len(cells.candidates))
    rng = np.random.default_rng(seed)
    scaled = _scaled(cells, sections)
    rows = sample_rows(cells.candidates, MOST_CELLS, rng)
    values = np.arcsinh(take(scaled, rows, cells.shared).toarray())
    spread = np.where(values.std(axis=0) > 1e-6, values.std(axis=0), np.inf)
    mean, axes = principal_axes(values / spread, COMPONENTS, rng)
    components = (values / spread - mean) @ axes
    resolution = resolution or (NAMED_RESOLUTION if markers else RESOLUTION)
    codes = cluster(components, rng, NEIGHBOURS, resolution, monitor=monitor)

    classes, stability = numbered(codes), None
    if markers:
        codes, classes = name_intensities(values, codes, markers.usable(cells.shared).columns)
    elif _vary_together(values / spread, rng):
        stability = _stability(components, codes, resolution, rng)
    else:
        codes, classes, stability = 0 * codes, (UNKNOWN,), np.zeros(1)
    classifier = discriminant(components, one_hot(codes, len(classes)))
    calls, lineages = empty_calls(len(sections), axes.shape[1]), ("",) * len(classes)
    for span, block in blocks(cells.counts):
        monitor.report("Typing cells", span.start, len(sections))
        calls.latent[span] = (np.arcsinh(scaled[span][:, cells.shared].toarray()) / spread - mean) @ axes
        calls.totals[span] = row_totals(abs(block[:, cells.shared]))
        record_calls(calls, span, soften(classifier.scores(calls.latent[span])).T, classes, lineages)

    genes = [cells.genes[column] for column in cells.shared]
    sample = TypedSample(sparse.csr_matrix(np.maximum(values, 0)), calls.best[rows], genes)
    unresolved = markers.unresolved() if markers else {}
    return Annotation(classes, lineages, calls, None, sample, unresolved=unresolved, stability=stability)


def _vary_together(values: Array, rng: np.random.Generator) -> bool:
    """Parallel analysis (Horn, 1965): the leading variance must pass that of markers shuffled among the cells."""
    tables = (values, *(rng.permuted(values, axis=0) for _ in range(SHUFFLES)))
    real, *shuffled = (np.linalg.eigvalsh(np.atleast_2d(np.cov(each.T)))[-1] for each in tables)
    return bool(real > LEAST_EXCESS * max(shuffled))


def _stability(components: Array, codes: Array, resolution: float, rng: np.random.Generator) -> Array:
    """Each cluster's best overlap (Jaccard) with the clusters of a random half of the cells."""
    half = rng.random(len(codes)) < 0.5
    again = cluster(components[half], rng, NEIGHBOURS, resolution)
    shared = one_hot(codes[half], codes.max() + 1) @ one_hot(again, again.max() + 1).T
    return np.asarray((shared / (shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared)).max(axis=1))


def _scaled(cells: Cells, sections: Array) -> ScaledIntensities:
    measured = np.full(len(sections), -1)
    measured[cells.candidates] = sections[cells.candidates]
    return scale_intensities(cells.counts, measured)
