"""Which drawn region each spot or cell lies in."""

from typing import Any

import numpy as np
import pandas as pd
import shapely

from littoral.errors import BadInputError
from littoral.readers.annotations import FILE, MICRONS, POLYGON, RING
from littoral.store.dataset import Array, Section
from littoral.store.pixels import XENIUM_MICRONS_PER_PIXEL, pixel_affine, transformed

# Regions are in another frame than the tissue when less of their area than this lies within its extent.
LEAST_OVERLAP = 0.25
LEAST_ASSUMED = 0.5  # where the data do not say how their unit relates to the regions', and it is taken to be the same


def polygons_of(vertices: pd.DataFrame) -> pd.DataFrame:
    """A row for each polygon, with its `shape`. An outline that crosses itself, as a lasso's may, is mended."""
    rings, owners = (vertices.groupby([FILE, key], sort=False).ngroup().to_numpy() for key in (RING, POLYGON))
    outlines = shapely.linearrings(vertices[["x", "y"]].to_numpy(float), indices=rings)
    shapes = shapely.polygons(outlines, indices=owners[np.unique(rings, return_index=True)[1]])
    is_crossed = ~shapely.is_valid(shapes)
    shapes[is_crossed] = shapely.make_valid(shapes[is_crossed], method="structure", keep_collapsed=False)
    return vertices.iloc[np.unique(owners, return_index=True)[1]].reset_index(drop=True).assign(shape=shapes)


def locate(polygons: pd.DataFrame, positions: Array, section: Section, platform: str, scale: float | None) -> Array:
    """For each position of one section, the label in `polygons`' index of the smallest one around it, or -1."""
    shapes = polygons["shape"].to_numpy().copy()
    for unit, own in polygons.groupby("unit").indices.items():
        affine = np.eye(2, 3) * scale if scale else _to_positions(unit, section, platform)
        shapes[own] = shapely.transform(shapes[own], lambda points, affine=affine: transformed(points, affine))
    found = _smallest_around(shapes, positions)
    is_assumed = not all(_is_known(unit, section, platform) for unit in polygons["unit"].unique())
    is_astray = is_assumed and not shapely.intersects(shapes, shapely.box(*_extent(positions))).all()
    is_off = is_astray or _overlap(shapes, positions) < (LEAST_ASSUMED if is_assumed else LEAST_OVERLAP)
    if (found < 0).all() or (not scale and is_off):
        raise _misplaced(polygons["shape"].to_numpy(), shapes, positions, section)
    return np.asarray(np.append(polygons.index, -1)[found])


def _is_known(unit: str, section: Section, platform: str) -> bool:
    has_frame = bool(section.microns_per_unit or section.image or section.to_pixels)
    return (
        bool(section.microns_per_unit) if unit == MICRONS else has_frame and pixel_affine(section, platform) is not None
    )


def _to_positions(unit: str, section: Section, platform: str) -> Array:
    """Where the data do not give their scale, coordinates are taken as they are."""
    if unit == MICRONS:
        return np.eye(2, 3) / (section.microns_per_unit or 1)
    affine = pixel_affine(section, platform)
    return np.eye(2, 3) if affine is None else np.linalg.inv(np.vstack([affine, [0, 0, 1]]))[:2]


def _smallest_around(shapes: Any, positions: Array) -> Array:
    order = np.argsort(positions[:, 0])
    x, y = np.array(positions[order].T, float)
    found, bounds = np.full(len(positions), -1), shapely.bounds(shapes)
    for at in np.argsort(-shapely.area(shapes), kind="stable"):
        left, top, right, bottom = bounds[at]
        first, last = np.searchsorted(x, left), np.searchsorted(x, right, side="right")
        near = first + np.flatnonzero((y[first:last] >= top) & (y[first:last] <= bottom))
        shapely.prepare(shapes[at])
        found[order[near[shapely.intersects_xy(shapes[at], x[near], y[near])]]] = at
    return found


def _extent(positions: Array) -> Array:
    placed = positions[np.isfinite(positions).all(axis=1)]
    return np.r_[placed.min(axis=0), placed.max(axis=0)] if len(placed) else np.zeros(4)


def _overlap(shapes: Any, positions: Array) -> float:
    inside = shapely.area(shapely.intersection(shapes, shapely.box(*_extent(positions))))
    return float(inside.sum() / max(shapely.area(shapes).sum(), 1e-12))


def _misplaced(drawn: Any, shapes: Any, positions: Array, section: Section) -> BadInputError:
    def span(bounds: Array) -> str:
        return "x {0:,.0f} to {2:,.0f} and y {1:,.0f} to {3:,.0f}".format(*bounds)

    frames = {"the data's own unit": 1.0, "Xenium's pixels": XENIUM_MICRONS_PER_PIXEL}
    frames |= {"the pixels of the small image": 1 / section.image.scale} if section.image else {}
    hints = [
        f" If they are in {frame}, give scale {scale:.6g}."
        for frame, scale in frames.items()
        if _overlap(shapely.transform(drawn, lambda points, scale=scale: points * scale), positions) > 0.5
    ]
    return BadInputError(
        "REGIONS_OFF_TISSUE",
        f"The regions hold nothing of {section.name}, or lie mostly beside it: they span "
        f"{span(shapely.total_bounds(shapes))}, and the tissue {span(_extent(positions))}. Check that they were drawn "
        f"on this section's full image, or state their scale to import_regions.{''.join(hints)}",
    )
