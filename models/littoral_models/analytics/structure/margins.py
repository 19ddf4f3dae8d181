"""The tumour's border, each row's signed distance from it, and core, margin and stroma. See docs/methods/margins.md."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.spatial import cKDTree

from littoral_models.analytics.neighbourhood.touching import cell_radius
from littoral_models.analytics.raster import Raster
from littoral_models.analytics.structure.regions import REGIONS
from littoral_models.analytics.tissue import Labels, Tissue, long_table
from littoral_models.errors import InputError
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, indicator
from littoral_models.numerics.statistics import ratio

BANDS = ("Core", "Margin", "Stroma")
TUMOUR_SHARE = 0.5
NARROWEST = 3.0  # in radii: a margin holds at least the rows that touch the border
TISSUE_REACH = 2.5  # in bandwidths: the border is not traced further than this from any row
PIXELS_PER_BANDWIDTH = 3
FEWEST_CELLS = 5  # in a nest, or in a gap within one, so that a few mistyped or invading cells draw no border
STEPS_PER_MARGIN, PROFILED_MARGINS = 3, 4


@dataclass(frozen=True)
class Margins:
    margin: float
    inside: Array
    distances: Array  # negative inside the tumour; NaN where the section or core has no border
    bands: Labels
    regions: Labels  # inside the border, the outer half of the margin, and the stroma
    border: pd.DataFrame  # section, line, x, y: the vertices of each line, in order


def find_margins(
    tissue: Tissue, tumour: Array, threshold: float, margin: float | None, widest: float, monitor: Monitor = SILENT
) -> Margins:
    """`tumour` is each row's share of tumour. Without a `margin`, one up to `widest` fits the tumour's size."""
    size = len(tumour)
    if tissue.omitted is not None:  # cells of the types that a subset left out are stroma still
        padded = np.pad(tumour, (0, len(tissue.omitted.sections)))
        found = find_margins(tissue.whole, padded, threshold, margin, widest, monitor)
        bands, regions = (Labels(each.codes[:size], each.names) for each in (found.bands, found.regions))
        return Margins(found.margin, found.inside[:size], found.distances[:size], bands, regions, found.border)
    inside, known, distances = np.zeros(size, bool), np.zeros(size, bool), np.full(size, np.nan)
    lines, sections, highest, radii = [], [], 0.0, []
    fewest = 1 if tissue.types is None else FEWEST_CELLS
    for rows in tissue.by_stratum(tissue.analysed):
        monitor.report("Tracing the border", int(known.sum()), size)
        radii.append(cell_radius(tissue.points[rows]) or widest)
        local, traced = _contour(tissue.points[rows], tumour[rows], threshold, radii[-1], fewest)
        inside[rows], known[rows], highest = local > threshold, True, max(highest, local.max())
        if traced:
            nearest = cKDTree(np.concatenate(traced), compact_nodes=False).query(tissue.points[rows])[0]
            distances[rows] = np.where(inside[rows], -nearest, nearest)
        lines += traced
        sections += [tissue.sections.names[tissue.sections.codes[rows[0]]]] * len(traced)
    if not inside.any():
        raise InputError(
            "NO_TUMOUR",
            f"No place is more than {threshold:.0%} tumour; the most is {highest:.0%}. "
            "Name every tumour state, or lower the tumour share.",
        )
    if margin is None:
        depths = -distances[distances < 0]
        margin = min(widest, max(float(np.median(depths)) if len(depths) else 0, NARROWEST * float(np.median(radii))))
    near, lengths = np.abs(distances) <= margin, np.array([len(line) for line in lines], int)
    border = pd.DataFrame(np.concatenate([np.empty((0, 2)), *lines]), columns=["x", "y"])
    border.insert(0, "line", np.arange(1, len(lines) + 1).repeat(lengths))
    border.insert(0, "section", np.array(sections, object).repeat(lengths))
    bands = Labels(np.select([~known, near, inside], [-1, 1, 0], 2), BANDS)
    regions = Labels(np.select([~known, inside, near], [-1, 0, 1], 2), REGIONS)
    return Margins(margin, inside, distances, bands, regions, border)


def _contour(
    points: Array, tumour: Array, threshold: float, smoothing: float, fewest: int
) -> tuple[Array, list[Array]]:
    """Each row's local share of tumour (equation 1), and the lines along which it crosses the threshold (2)."""
    from skimage.measure import find_contours

    raster = Raster(points, smoothing, PIXELS_PER_BANDWIDTH)
    columns = np.c_[tumour, np.ones(len(tumour))].astype(np.float32)
    sums, weights = np.moveaxis(raster.smoothed(columns), 2, 0)
    field = ratio(sums, weights, 0)
    for side in (1, 0):
        patches, count = ndimage.label((field > threshold) == side)
        is_small = np.bincount(raster.at_rows(patches), (tumour > threshold) == side, count + 1) < fewest
        field[(patches > 0) & is_small[patches]] = 1 - side
    if min(raster.shape) < 2:
        return raster.at_rows(field), []
    # A cut edge of the section is no border: the tumour may go on beyond it.
    tissue = ndimage.distance_transform_edt(raster.binned(columns)[..., 1] == 0) <= TISSUE_REACH * raster.sigma
    lines = find_contours(field, threshold, mask=tissue)
    return raster.at_rows(field), [raster.origin + raster.side * line for line in lines]


def composition_by_distance(tissue: Tissue, distances: Array, margin: float) -> pd.DataFrame:
    """Each state's share in steps of the signed distance, as the mean of the sections that reach so far."""
    step, most = margin / STEPS_PER_MARGIN, STEPS_PER_MARGIN * PROFILED_MARGINS
    places = np.floor(distances / step) + most
    curves = [np.full((2 * most, len(tissue.states)), np.nan)]
    for rows in tissue.by_section((places >= 0) & (places < 2 * most)):
        members = indicator(places[rows].astype(int), 2 * most)
        curves.append(ratio(members @ tissue.shares[rows], np.asarray(members.sum(axis=1))))
    sections = np.isfinite(curves).sum(axis=0)
    axes = {"distance": (np.arange(2 * most) - most + 0.5) * step, "state": np.array(tissue.states)}
    table = long_table(dict(axes), share=ratio(np.nansum(curves, axis=0), sections), sections=sections)
    return table[table["sections"] > 0].reset_index(drop=True)


def locate_hubs(found: Margins, hubs: Labels, tumour: Array) -> pd.DataFrame:
    """Where each hub lies: its commonest region, its share of tumour and its mean signed distance."""
    rows = pd.DataFrame(
        {"hub": hubs.column(), "region": found.regions.column(), "tumour_share": tumour, "distance": found.distances}
    ).dropna(subset=["hub", "region"])
    by_hub = rows.groupby("hub", observed=True)
    table = by_hub[["tumour_share", "distance"]].mean()
    table.insert(0, "region", by_hub["region"].agg(lambda regions: regions.mode().iloc[0]).astype(str))
    return table.reset_index().astype({"hub": str}).sort_values("distance", ignore_index=True)
