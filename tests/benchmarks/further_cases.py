"""More cases in the panel's layout, from the same public cells: other squares, depths, labels and references."""

from dataclasses import replace
from functools import partial

import anndata as ad
import numpy as np
import pandas as pd

from littoral_models.simulation.spots import SpotDesign, simulate_spots
from tests.benchmarks.cases import LIKE_TISSUE, Case, as_reference, in_squares, usual_markers
from tests.benchmarks.cells_cases import thin
from tests.benchmarks.harness import DATA

UNCLEAR = "Ambiguous|Hybrid|Unlabeled|nan"
PLATFORM_SPREAD = 0.8  # of a gene's capture, on the log scale
STRIP_SQUARES = 4


def labelled(file, column, fewest):
    cells = ad.read_h5ad(DATA / file)
    labels = cells.obs[column].astype(str)
    cells = cells[(labels.map(labels.value_counts()) >= fewest) & ~labels.str.contains(UNCLEAR)]
    return as_reference(cells, *pd.factorize(cells.obs[column].astype(str), sort=True)), cells


def on_another_platform(case, rng):
    capture = rng.lognormal(0, PLATFORM_SPREAD, len(case.genes))
    return replace(case, counts=thin(case.counts, (capture / np.quantile(capture, 0.95)).clip(max=1), rng))


def squares(file, column, cells_each, rng, fewest=60):
    """Two strips of every three in squares of about this many cells. The third is the reference."""
    every, cells = labelled(file, column, fewest)
    places = np.asarray(cells.obsm["spatial"], float)
    sections = pd.factorize(cells.obs["section"])[0] if "section" in cells.obs else np.zeros(len(places), int)
    area = sum(np.ptp(places[sections == code], axis=0).prod() for code in np.unique(sections))
    side = np.sqrt(area * cells_each / len(places))
    chosen = places[:, 0] // side // STRIP_SQUARES % 3 == 1
    return in_squares(every, cells, side, chosen), every.subset(np.flatnonzero(chosen))


def mixture(file, column, rng, fewest=20, **design):
    """Half of the cells mixed into spots, in uneven abundance. The other half is the reference."""
    reference, mixed = labelled(file, column, fewest)[0].split(rng)
    abundance = tuple(rng.lognormal(0, 0.8, len(mixed.states)))
    spots = simulate_spots(mixed, replace(SpotDesign(spots=900, abundance=abundance), **design), rng.integers(1000))
    markers = usual_markers(reference)
    return Case(spots.counts[:], spots.genes, spots.positions, spots.sections, markers, spots.truth), reference


XENIUM, LUNG = "real/breast_xenium/cells.h5ad", "single_cells/lung_cosmx.h5ad"
BREAST, BLOOD = "single_cells/breast_tnbc.h5ad", "single_cells/blood_sorted.h5ad"
BRAIN, PANCREAS = "single_cells/hypothalamus_merfish.h5ad", "single_cells/pancreatic_tumour.h5ad"
LIVER, CORTEX = "panel/liver_cartography/reference.h5ad", "zones/prefrontal_starmap.h5ad"
# Each with whether its spots are then put on another platform than its reference's.
CASES = {
    "xenium_small_squares": (partial(squares, XENIUM, "cell_type_major", 5), False),
    "xenium_fine_types": (partial(squares, XENIUM, "cell_type", 15), True),
    "lung_own_types": (partial(squares, LUNG, "cell_type", 8), False),
    "hypothalamus_fine_types": (partial(squares, BRAIN, "cell_type_fine", 12, fewest=150), True),
    "hypothalamus_large_squares": (partial(squares, BRAIN, "cell_type", 35), True),
    "cortex_fine_types": (partial(squares, CORTEX, "cell_type", 6), False),
    "pancreas": (partial(mixture, PANCREAS, "cell_type", fewest=12, depth=8000), True),
    "breast": (partial(mixture, BREAST, "cell_type"), False),
    "breast_fine_types": (partial(mixture, BREAST, "cell_type_minor", depth=8000), True),
    "breast_like_tissue": (partial(mixture, BREAST, "cell_type", **LIKE_TISSUE, depth=8000), True),
    "blood_sorted_populations": (partial(mixture, BLOOD, "sorted_population"), False),
    "blood_shallow": (partial(mixture, BLOOD, "cell_type", depth=900, cells_per_spot=4), True),
    "liver_like_tissue": (partial(mixture, LIVER, "cell_type", **LIKE_TISSUE), True),
    "lung_like_tissue": (partial(mixture, LUNG, "cell_type", fewest=90, **LIKE_TISSUE), False),
}


def write_further(folder):
    """Yields each case's folder, which also holds its reference."""
    for seed, (name, (build, is_foreign)) in enumerate(CASES.items()):
        rng = np.random.default_rng(seed)
        case, reference = build(rng)
        own = (on_another_platform(case, rng) if is_foreign else case).write(folder / name)
        labels = pd.DataFrame({"cell_type": np.array(reference.states)[reference.codes]}).rename(index=str)
        cells = ad.AnnData(reference.counts, labels, pd.DataFrame(index=list(reference.genes)))
        cells.write_h5ad(own / "reference.h5ad")
        yield own
