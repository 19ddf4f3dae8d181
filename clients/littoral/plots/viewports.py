"""The part of a section or an embedding that each panel of a figure shows: its rows, window and marker sizes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.plots.drawing import heading, number
from littoral.plots.layers import Layer, Layers, unknown_name
from littoral.plots.options import PlotOptions, listed
from littoral.plots.tissue import dot_diameter, row_spacing, tessellate
from littoral.store.dataset import Array, Section, Stain
from littoral.store.view import View

# With more rows than this in view, a tile or a cell's outline is about a pixel, and a dot looks the same.
MOST_SHAPES = 100_000
# Sections are drawn at one scale unless one is this many times the size of another.
MOST_UNEQUAL = 3


@dataclass(frozen=True)
class Viewport:
    name: str
    rows: Array
    positions: Array
    window: Array  # left, top, right, bottom
    diameter: float  # of dots that nearly touch
    spot_diameter: float | None  # the true one, where it is known
    section: Section | None = None  # None for an embedding
    axes: tuple[str, ...] = ()  # an embedding's
    shapes: list[Array] | None = None  # a polygon for each row, which may be empty
    size: Array | None = None  # the panel's width and height in the positions' unit, where sections share a scale
    stain: Stain | None = None
    molecules: pd.DataFrame | None = None  # x, y and gene

    @property
    def extent(self) -> Array:
        return np.asarray(self.window[2:] - self.window[:2] if self.size is None else self.size)


def chosen_sections(view: View, options: PlotOptions) -> list[int]:
    names = [section.name for section in view.dataset.sections]
    for name in listed(options.section):
        if name not in names:
            raise unknown_name("section", name, names)
    return [names.index(name) for name in listed(options.section) or names]


def viewports_of(layers: Layers, shown: Sequence[Layer], options: PlotOptions) -> list[Viewport]:
    view, sections = layers.view, chosen_sections(layers.view, options)
    positions = _embedding(view, options.embedding) if options.embedding else view.positions
    is_placed = np.asarray(np.isfinite(positions).all(axis=1))
    focus = layers.rows_labelled([options.crop], shown) if isinstance(options.crop, str) else is_placed
    cautions, viewports, extents = layers.cautions_on("section"), [], []
    for codes in [sections] if options.embedding else [[code] for code in sections]:
        rows = np.flatnonzero(np.isin(view.section_codes, codes) & is_placed)
        if not focus[rows].any():
            continue
        own, spacing = positions[rows], row_spacing(positions[rows])
        extents += [own.min(axis=0), own.max(axis=0)]
        window = _window(positions[rows[focus[rows]]], spacing, options)
        # Keep rows just outside the window: their dots overlap it, and they bound the Voronoi tiles at its edge.
        rows = rows[((window[:2] - 3 * spacing <= own) & (own <= window[2:] + 3 * spacing)).all(axis=1)]
        if not len(rows):
            continue
        if options.embedding:
            # Shuffled, so that no section or type is painted over the others.
            rows = np.random.default_rng(0).permutation(rows)
            diameter = float(np.max(window[2:] - window[:2]) * np.clip(0.7 / np.sqrt(len(rows)), 0.002, 0.02))
            axes = tuple(map(heading, view.matrix(options.embedding).columns[:2]))
            viewports.append(Viewport("", rows, positions[rows], window, diameter, None, axes=axes))
            continue
        section = view.dataset.sections[codes[0]]
        name = section.name + (f" ({cautions[section.name].verdict})" if section.name in cautions else "")
        sizes = dot_diameter(own), section.spot_diameter
        viewports.append(
            Viewport(name, rows, positions[rows], window, *sizes, section, shapes=_shapes(view, rows, options))
        )
    if not viewports:
        spans = (f"{number(min(axis), 6)} to {number(max(axis), 6)}" for axis in np.transpose(extents))
        where = f" They lie from {' across, and from '.join(spans)} down." if extents else ""
        raise BadInputError("NOTHING_TO_DRAW", f"No spot or cell lies in that section and crop.{where}")
    return _at_one_scale(viewports)


def _embedding(view: View, name: str) -> Array:
    known = [each for each, stored in view.matrix_names.items() if len(stored.contents["matrices"][each]) > 1]
    if name not in known:
        error = unknown_name("embedding", name, known)
        raise BadInputError(error.reason, error.message + " Run `umap` first to make one." * (name == "umap"))
    return np.asarray(view.matrix(name).iloc[:, :2], float)


def _window(positions: Array, spacing: float, options: PlotOptions) -> Array:
    if options.crop is not None and not isinstance(options.crop, str):
        return np.array(options.crop, float)
    margin = max(spacing, 0.02 * np.ptp(positions, axis=0).max()) * (2 if options.crop else 1)
    return np.asarray(np.r_[positions.min(axis=0) - margin, positions.max(axis=0) + margin], float)


def _shapes(view: View, rows: Array, options: PlotOptions) -> list[Array] | None:
    boundaries = view.dataset.boundaries
    if options.shape == "cells" and boundaries is None:
        raise BadInputError(
            "NO_OUTLINES", "The data has no cell outlines. Read the instrument's folder, or draw tiles instead."
        )
    if len(rows) > MOST_SHAPES or options.shape == "dots":
        return None
    if options.shape == "tiles":
        diagram = tessellate(view.positions[rows])
        return [diagram.vertices[diagram.regions[region]] for region in diagram.point_region[: len(rows)]]
    if boundaries is None:
        return None
    offsets = np.asarray(boundaries.offsets)
    first = offsets[rows[0]]
    vertices = np.asarray(boundaries.vertices[first : offsets[rows[-1] + 1]])
    return [vertices[offsets[row] - first : offsets[row + 1] - first] for row in rows]


def _at_one_scale(viewports: list[Viewport]) -> list[Viewport]:
    scales = [each.section.microns_per_unit if each.section else None for each in viewports]
    if None in scales:
        return viewports
    sizes = np.array([each.extent * scale for each, scale in zip(viewports, scales, strict=True)])
    if sizes.max() > MOST_UNEQUAL * sizes.max(axis=1).min():
        return viewports
    return [replace(each, size=sizes.max(axis=0) / scale) for each, scale in zip(viewports, scales, strict=True)]
