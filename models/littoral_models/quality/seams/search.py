"""Find seams in tissue, the batches that they set apart, and the genes that they affect."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree

from littoral_models.genes.expression import gene_moments, normalise, principal_axes
from littoral_models.genes.intensities import scale_intensities
from littoral_models.genes.projection import Projection, log_expression, median_depth
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Counts, group_means, sample_rows, take
from littoral_models.numerics.spatial import section_rows
from littoral_models.numerics.statistics import benjamini_hochberg, normal_p
from littoral_models.quality.seams.fields import cell_spacing, find_borders, group_fields, guess_fields
from littoral_models.quality.seams.steps import residuals_of

FEWEST_CELLS = 300
COMPONENTS, MOST_GENES = 36, 600
PATCHES, PATCH_CELLS = 1000, 16
MOST_COMPARED = 1000  # cells on each side of a batch's seams
GENE_FDR, LEAST_FOLD = 0.01, 1.25


@dataclass(frozen=True)
class Seams:
    fields: Array  # each row's field of view, as given or as found; -1 for a row that was not looked at
    batches: Array  # 0 for the main part of the row's section; from 1, over all sections, for what a seam sets apart
    borders: pd.DataFrame  # a row for each seam: section, field, other_field, batch, other_batch, cells, step, x, y
    types: Array  # each row's coarse type within its section
    strips: list[tuple[Array, Array]]  # the rows on the two sides of each seam

    def split(self, codes: Array) -> Array:
        """Sections or batches, divided at the seams. A code of -1 stays."""
        divided, kept = np.full(len(codes), -1), codes >= 0
        divided[kept] = np.unique(self.batches[kept] * (codes.max() + 1) + codes[kept], return_inverse=True)[1]
        return divided


def find_seams(
    counts: Counts,
    positions: Array,
    sections: Array,
    fields: Array | None = None,
    *,
    intensities: bool = False,
    seed: int = 0,
    monitor: Monitor = SILENT,
) -> Seams:
    """`fields` codes each row's field of view within its section, or -1. Without them, seams are sought along lines
    parallel to the axes. Give empty rows, and those outside the tissue, the section -1. Quality control, types
    and zones all leave `seed` alone, so that they find the same seams."""
    rng, sections = np.random.default_rng(seed), np.where(np.isfinite(positions).all(axis=1), sections, -1)
    groups = [rows for rows in section_rows(sections) if len(rows) >= FEWEST_CELLS]
    groups = [rows for rows in groups if fields is not None or not cell_spacing(positions[rows])[1]]
    if not groups:
        return _seams_in(np.zeros((len(sections), 0)), positions, np.full(len(sections), -1), fields, seed, monitor)
    monitor.report("Looking for seams")
    counts = scale_intensities(counts, sections) if intensities else counts
    patches = np.concatenate([_patches(rows, positions, 1 + PATCHES // len(groups), rng) for rows in groups])
    rows, places = np.unique(patches, return_inverse=True)
    sample = take(counts, rows)
    columns = np.sort(np.argsort(-np.asarray(abs(sample).sum(axis=0)).ravel(), kind="stable")[:MOST_GENES])
    depth = 0.0 if intensities else median_depth(sample[:, columns])
    logged = log_expression(sample[:, columns], depth)
    mean, variance = gene_moments(logged)
    spread = np.sqrt(variance) + np.median(np.sqrt(variance)) + 1e-6
    means = group_means(logged[places.ravel()], np.repeat(np.arange(len(patches)), PATCH_CELLS)) / spread
    means -= group_means(means, sections[patches[:, 0]])[sections[patches[:, 0]]]
    parts = (np.array(depth), mean, spread, principal_axes(means, COMPONENTS, rng)[1])
    features = Projection(*(part.astype(np.float32) for part in parts)).project(counts, columns, monitor)
    return _seams_in(features, positions, sections, fields, seed, monitor)


def _seams_in(
    features: Array, positions: Array, sections: Array, fields: Array | None, seed: int, monitor: Monitor
) -> Seams:
    found, batches, types = np.full(len(sections), -1), np.zeros(len(sections), np.int64), np.zeros(len(sections), int)
    table, strips = [], []
    for rows in section_rows(sections):
        monitor.report("Looking for seams")
        named = fields is not None and len(np.unique(fields[rows])) > 1
        points = np.ascontiguousarray(positions[rows], np.float64)
        spacing, on_grid = cell_spacing(points) if len(rows) >= FEWEST_CELLS else (0.0, False)
        if not spacing or (on_grid and not named):
            continue
        residuals = residuals_of(features[rows], points, np.random.default_rng(seed))
        found[rows] = fields[rows] if fields is not None and named else guess_fields(residuals, points, spacing)
        names, codes = np.unique(found[rows], return_inverse=True)
        borders = find_borders(residuals, points, codes, spacing, named)
        batch = group_fields(borders, residuals, codes)
        batch = np.where(batch > 0, batch + batches.max(), 0)
        batches[rows], types[rows] = batch[codes], residuals.types
        for border in (border for border in borders if border.is_seam):
            pair, cells = list(border.fields), np.concatenate(border.strips)
            place = np.median(points[cells], axis=0)
            table.append((sections[rows[0]], *names[pair], *batch[pair], len(cells), border.step.size, *place))
            strips.append((rows[border.strips[0]], rows[border.strips[1]]))
    titles = ["section", "field", "other_field", "batch", "other_batch", "cells", "step", "x", "y"]
    listed = pd.DataFrame(np.reshape(table, (-1, len(titles))), columns=titles).astype(dict.fromkeys(titles[:6], int))
    return Seams(found, batches, listed, types, strips)


def seam_genes(counts: Counts, seams: Seams, *, intensities: bool = False, seed: int = 0) -> pd.DataFrame:
    """The genes that step at each batch's seams, within types, the surest first: `batch`, `column` (the gene's
    position in `counts`), `fold` (in the batch, over the cells across the seam) and `fdr`."""
    rng, compared = np.random.default_rng(seed), {}
    pairs = seams.borders[["batch", "other_batch"]].to_numpy()
    for batch in np.unique(pairs[pairs > 0]):
        sides = [(seams.strips[seam][side], seams.strips[seam][1 - side]) for seam, side in np.argwhere(pairs == batch)]
        strips = (np.unique(np.concatenate(each)) for each in zip(*sides, strict=True))
        compared[int(batch)] = [sample_rows(rows, MOST_COMPARED, rng) for rows in strips]
    tables = [pd.DataFrame({"batch": [0], "column": [0], "fold": [1.0], "fdr": [1.0]})[:0]]
    if not compared:
        return tables[0]
    rows = np.unique(np.concatenate([strip for strips in compared.values() for strip in strips]))
    if intensities:
        counts = scale_intensities(counts, np.minimum(seams.fields, 0))
    sample = take(counts, rows)
    sample = abs(sample) if intensities else normalise(sample, median_depth(sample))
    for batch, (own, other) in compared.items():
        cells, inside = np.r_[own, other], np.repeat([1.0, 0.0], [len(own), len(other)])
        values, types = sample[np.searchsorted(rows, cells)].toarray(), seams.types[cells]
        contrast = inside - group_means(inside[:, None], types)[types, 0]
        logged = np.log1p(values)
        logged -= group_means(logged, types)[types]
        fdr = benjamini_hochberg(normal_p(contrast @ logged / np.sqrt(contrast**2 @ logged**2 + 1e-9)))
        # Mantel and Haenszel's ratio, with types as strata.
        fold = (np.maximum(contrast, 0) @ values + 0.5) / (np.maximum(-contrast, 0) @ values + 0.5)
        hit = np.flatnonzero((fdr < GENE_FDR) & (np.abs(np.log(fold)) > np.log(LEAST_FOLD)))
        tables.append(pd.DataFrame({"batch": batch, "column": hit, "fold": fold[hit], "fdr": fdr[hit]}))
    return pd.concat(tables).sort_values(["batch", "fdr"], ignore_index=True)


def _patches(rows: Array, positions: Array, count: int, rng: np.random.Generator) -> Array:
    centres = positions[sample_rows(rows, min(count, len(rows) // 4), rng)]
    return np.asarray(rows[cKDTree(positions[rows], balanced_tree=False).query(centres, PATCH_CELLS)[1]])
