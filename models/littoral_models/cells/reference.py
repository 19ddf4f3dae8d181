"""A labelled reference over the tissue's genes."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from littoral_models.cells.groups import group_profiles
from littoral_models.cells.platform import Platform, translate
from littoral_models.cells.sample import MOST_GENES, require_cells
from littoral_models.errors import InputError
from littoral_models.genes.expression import row_totals
from littoral_models.numerics.arrays import Array, Counts, Sparse, sample_rows, shares_of, take
from littoral_models.numerics.spatial import section_rows

MOST_TYPES = 500
REFERENCE_CELLS = 20_000
REDRAWN_CELLS, REDRAWN_A_TYPE = 4000, 50
DRAWN_CELLS, DRAWN_SHAPE, LEAST_DRAWN_DEPTH = 2000, 1.0, 30
SHARED_GENES = 50
FEWEST_SHARED_GENES = 5


@dataclass(frozen=True)
class Reference:
    """Labelled cells, whose column i is the tissue's column `columns[i]`."""

    counts: Sparse
    codes: Array
    types: tuple[str, ...]
    columns: Array
    is_drawn: bool = False  # from mean profiles


def require_shared_genes(shared: int, measured: int, other: str) -> None:
    needed = max(min(SHARED_GENES, (measured + 1) // 2), FEWEST_SHARED_GENES)
    if shared < needed:
        raise InputError(
            "TOO_FEW_SHARED_GENES",
            f"The {other} shares only {shared} of the data's {measured} genes, and {needed} are needed. "
            "Check that both are of one species and name their genes alike (symbols or Ensembl ids).",
        )


@dataclass(frozen=True)
class Labelled:
    """Cells' labels, and a sample in which rare types are whole."""

    every_code: Array  # -1 for a cell without a label
    types: tuple[str, ...]
    rows: Array

    @property
    def codes(self) -> Array:
        return np.asarray(self.every_code[self.rows])


def sample_labelled(
    labels: pd.Series, usable: Array, rng: np.random.Generator, most: int = REFERENCE_CELLS
) -> Labelled:
    labels = labels.astype("category")
    names = pd.Series(labels.cat.categories.astype(str).str.strip(), dtype=object).replace("", None)
    places, distinct = pd.factorize(names, sort=True)
    used, codes = np.unique(np.r_[-1, np.where(usable, np.r_[places, -1][labels.cat.codes], -1)], return_inverse=True)
    codes, types = codes[1:] - 1, tuple(distinct[used[1:]])
    if not 2 <= len(types) <= min(MOST_TYPES, max(2, len(codes) // 2)):
        raise InputError(
            "BAD_LABELS",
            f"The column {labels.name!r} holds {len(types)} different labels for {len(codes)} cells. "
            f"Name a column of cell types: from 2 to {MOST_TYPES}, with several cells each.",
        )
    groups = list(section_rows(codes))
    require_cells(total := sum(map(len, groups)), "labelled cells")
    # Every type is cut to the one size at which the sample is full.
    sizes = np.sort([len(own) for own in groups])
    cap = total if total <= most else int(((most - np.cumsum(sizes) + sizes) // np.arange(len(sizes), 0, -1)).max())
    return Labelled(codes, types, np.sort(np.concatenate([sample_rows(own, cap, rng) for own in groups])))


def prepare_reference(counts: Counts, labels: pd.Series, theirs: Array, ours: Array, seed: int) -> Reference:
    """Sample the labelled cells over the shared genes: `theirs[i]` is the tissue's `ours[i]`."""
    labelled, order = sample_labelled(labels, row_totals(counts) > 0, np.random.default_rng(seed)), np.argsort(ours)
    sample = take(counts, labelled.rows, theirs[order])
    filled = row_totals(sample) > 0
    require_cells(int(filled.sum()), "labelled cells of the reference")
    present, codes = np.unique(labelled.codes[filled], return_inverse=True)
    return Reference(sample[filled], codes, tuple(labelled.types[code] for code in present), ours[order])


def reference_from_profiles(profiles: pd.DataFrame, ours: Array, depth: float, seed: int) -> Reference:
    """Cells drawn from mean profiles (types × shared genes), as a negative binomial at the tissue's depth."""
    rng, order, profiles = np.random.default_rng(seed), np.argsort(ours), profiles.sort_index()
    each, depth = max(DRAWN_CELLS // len(profiles), REDRAWN_A_TYPE), max(depth, LEAST_DRAWN_DEPTH)
    parts = [
        sparse.csr_matrix(rng.poisson(depth * rng.gamma(DRAWN_SHAPE, own / DRAWN_SHAPE, (each, len(own)))))
        for own in shares_of(profiles.to_numpy(float)[:, order])
    ]
    codes = np.arange(len(profiles)).repeat(each)
    return Reference(sparse.vstack(parts, "csr", np.float32), codes, tuple(profiles.index), ours[order], is_drawn=True)


def discriminating_genes(reference: Reference, pilot: Sparse) -> Reference:
    """Of a whole transcriptome, keep the genes that the tissue shows and that best tell each type from the rest."""
    if len(reference.columns) <= MOST_GENES:
        return reference
    profiles, depths = group_profiles(reference.counts, reference.codes, len(reference.types))
    evidence = np.sqrt(profiles) - np.sqrt(profiles.mean(axis=0)) - 1 / np.sqrt(depths)[:, None]
    evidence[:, pilot.getnnz(axis=0)[reference.columns] == 0] = -np.inf
    best_rank = np.argsort(np.argsort(-evidence, axis=1, kind="stable"), axis=1).min(axis=0)
    kept = np.sort(np.argsort(best_rank, kind="stable")[:MOST_GENES])
    return replace(reference, counts=reference.counts[:, kept], columns=reference.columns[kept])


def redrawn(reference: Reference, efficiency: Array, depth: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Dense counts of reference cells at the tissue's depth, rare types more often, and their types."""
    codes, totals, types = reference.codes, np.maximum(row_totals(reference.counts), 1), len(reference.types)
    profiles = group_profiles(reference.counts, codes, types)[0]
    rows = rng.choice(
        len(codes), max(REDRAWN_CELLS, REDRAWN_A_TYPE * types), p=shares_of(np.bincount(codes)[codes] ** -0.5)
    )
    depths = totals[rows] * np.minimum(depth / np.median(totals) * rng.lognormal(0, 0.2, len(rows)), 1)
    platform = Platform(efficiency, 0 * efficiency, 0.0, np.ones(types))
    return translate(reference.counts[rows], profiles[codes[rows]], platform, depths, rng).toarray(), codes[rows]
