"""Follicles, ducts, nests and other separate objects: their rows, outlines and shapes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import shapely
from scipy import ndimage
from scipy.spatial import cKDTree

from littoral_models.analytics.structure.composition import sums
from littoral_models.analytics.structure.footprint import UM2_PER_MM2, Footprint
from littoral_models.analytics.structure.patches import LEVELS, Evidence, Patches, find_patches, tidied
from littoral_models.analytics.tissue import Labels, Tissue
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.statistics import ratio

FEWEST_CELLS = 10
OUTLINE_SMOOTHING = 0.7  # in spacings
Finder = Callable[[Array, Footprint], Patches]  # from a stratum's rows in the tissue's `whole`


@dataclass(frozen=True)
class Structures:
    labels: Labels
    nearest: Labels
    distances: Array  # from the nearest outline, negative inside; NaN where the section or core has no structure
    levels: Array  # the share above which the row's section or core was searched; NaN where it was not
    sections: Array  # each structure's
    shapes: Array  # shapely polygons, in µm
    areas: Array  # in µm²
    cut: Array  # the share of each outline that is the tissue's edge, or a hole's

    def measures(self) -> pd.DataFrame:
        corners = shapely.get_coordinates(shapely.oriented_envelope(self.shapes)).reshape(-1, 5, 2)
        sides = np.linalg.norm(np.diff(corners[:, :3], axis=1), axis=2)
        areas, perimeters = shapely.area(self.shapes), shapely.length(self.shapes)
        return pd.DataFrame(
            {
                "area_um2": self.areas,
                "perimeter_um": perimeters,
                "length_um": sides.max(axis=1),
                "width_um": sides.min(axis=1),
                "circularity": 4 * np.pi * areas / perimeters**2,
                "solidity": areas / shapely.area(shapely.convex_hull(self.shapes)),
                "edge_share": self.cut,
            }
        )

    def vertices(self) -> pd.DataFrame:
        """Closed rings. A polygon's first ring is its outer one, and any others are holes."""
        polygons, owners = shapely.get_parts(self.shapes, return_index=True)
        rings, polygon_of = shapely.get_rings(polygons, return_index=True)
        points, ring_of = shapely.get_coordinates(rings, return_index=True)
        columns = {"structure": owners[polygon_of[ring_of]], "polygon": polygon_of[ring_of] + 1, "ring": ring_of + 1}
        return pd.DataFrame(columns | {"x": points[:, 0], "y": points[:, 1]})


def label_finder(evidence: Evidence, level: float | None, fewest: int | None) -> Finder:
    def find(rows: Array, footprint: Footprint) -> Patches:
        least = fewest or (1 if footprint.is_spots else FEWEST_CELLS)
        found = find_patches(footprint, evidence.at(rows), LEVELS if level is None else [level], least)
        return Patches(tidied(footprint, found.image, FEWEST_CELLS), found.level)

    return find


def find_structures(
    tissue: Tissue, laid: Iterable[tuple[Array, Footprint]], find: Finder, monitor: Monitor = SILENT
) -> Structures:
    """They are numbered by section, and within a section or core from the largest down."""
    size, whole = len(tissue.points), tissue.whole
    (codes, nearest), (distances, levels) = np.full((2, len(whole.points)), -1), np.full((2, len(whole.points)), np.nan)
    shapes: list[Any] = []
    sections, areas, cut, done = list[int](), list[float](), list[float](), 0
    for rows, footprint in laid:
        monitor.report("Finding structures", done, len(whole.points))
        patches, first, done = find(rows, footprint), len(shapes), done + len(rows)
        levels[rows], own = patches.level, footprint.at_rows(patches.image)
        boxes, sizes = ndimage.find_objects(patches.image), np.bincount(own, footprint.areas)
        found, members = np.unique(own, return_index=True)
        numbers = np.full(len(sizes), -1)
        for at in np.argsort(-sizes[found], kind="stable"):
            if code := found[at]:
                numbers[code] = len(shapes)
                shape, area, at_edge = _traced(footprint, patches.image, code, boxes[code - 1], members[at])
                shapes.append(shape)
                areas.append(sizes[code] if footprint.is_spots else area)
                cut.append(at_edge)
                sections.append(whole.sections.codes[rows[0]])
        codes[rows] = numbers[own]
        if len(shapes) > first:
            edge, owners = shapely.get_coordinates(
                shapely.segmentize(shapes[first:], footprint.side), return_index=True
            )
            reach, vertex = cKDTree(edge, compact_nodes=False, balanced_tree=False).query(footprint.points)
            distances[rows] = np.where(own > 0, -reach, reach)
            nearest[rows] = np.where(own > 0, codes[rows], first + owners[vertex])
    names = tuple(f"structure_{number + 1}" for number in range(len(shapes)))
    return Structures(
        Labels(codes[:size], names),
        Labels(nearest[:size], names),
        distances[:size],
        levels[:size],
        np.array(sections, np.intp),
        np.array(shapes, object),
        np.array(areas, float),
        np.array(cut, float),
    )


def burden(structures: Array, sizes: Array, areas: Array, groups: Labels) -> pd.DataFrame:
    """For each group of rows. `sizes` are the structures' in µm², and `areas` the rows' in mm².

    A structure that spans several groups counts towards each by its share of rows there.
    """
    parts = ratio((structures >= 0) * 1.0, np.bincount(structures + 1)[structures + 1], 0)
    inside = parts * np.append(sizes, 0)[structures] / UM2_PER_MM2
    count, covered, area = (sums(each, groups) for each in (parts, inside, areas))
    return pd.DataFrame(
        {
            "structures": count,
            "area_mm2": area,
            "structures_per_mm2": ratio(count, area),
            "share_of_area": ratio(covered, area),
            "mean_area_um2": UM2_PER_MM2 * ratio(covered, count),
        }
    )


def _traced(
    footprint: Footprint, image: Array, code: int, box: tuple[slice, ...], row: int
) -> tuple[Any, float, float]:
    """A smooth outline that keeps the patch's area; that area; and how much of the outline has no tissue beyond it."""
    from skimage.measure import find_contours

    wider = tuple(slice(each.start - 1, each.stop + 1) for each in box)
    own, tissue = image[wider] == code, footprint.mask[wider]
    rim = ndimage.binary_dilation(own) & ~own
    sigma = OUTLINE_SMOOTHING * footprint.spacing / footprint.side
    margin, pixels = int(3 * sigma) + 1, np.count_nonzero(own)
    field = ndimage.gaussian_filter(np.pad(own, margin).astype(float), sigma)
    # Between two distinct values, since a contour through a pixel's centre can touch itself.
    inner = np.partition(field.ravel(), -pixels)[-pixels]
    level = (inner + field[field < inner - 1e-9].max()) / 2
    corner = footprint.shifts[row] + [each.start - margin for each in wider]
    rings = [shapely.linestrings((line + corner) * footprint.side) for line in find_contours(field, level)]
    shape = shapely.simplify(shapely.build_area(shapely.multilinestrings(rings)), footprint.side / 10)
    return shape, pixels * footprint.side**2, float(1 - tissue[rim].mean())
