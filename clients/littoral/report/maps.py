"""What the page's maps are drawn from: one data set's sections laid side by side, and layers of values."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image

from littoral.plots.expression import GeneValues
from littoral.plots.layers import Layer
from littoral.plots.tissue import is_lattice, row_diameter, row_spacing
from littoral.report.blobs import Blobs
from littoral.report.verdict import in_a_sentence
from littoral.store.dataset import Array, Boundaries, Section
from littoral.store.pixels import pixel_affine
from littoral.store.view import View

MOST_ROWS = 1_000_000
MOST_LAYERS = 64
# Before base64, which adds a third.
VALUE_BYTES, GENE_BYTES, IMAGE_PIXELS = 22 << 20, 4 << 20, 40_000_000
LONGEST_SIDE = 4096
# Outlines are drawn over images. Each has this many vertices, a byte for each coordinate.
OUTLINE_VERTICES, MOST_OUTLINED = 16, 400_000
SCREEN_SHAPE = 1.3
# Above this many rows, values keep two significant digits instead of three.
MOST_PRECISE_ROWS = 100_000


class Maps:
    def __init__(self, view: View, blobs: Blobs) -> None:
        self.entries: list[dict[str, Any]] = []
        self.notes: list[str] = []
        self.cautions: list[str] = []  # they stand over every map
        self._blobs, self._bytes = blobs, 0
        rows = np.flatnonzero(np.isfinite(view.positions).all(axis=1))
        if len(rows) > MOST_ROWS:
            self.cautions.append(
                f"The maps show {MOST_ROWS:,} of {len(rows):,} rows, taken at random, and count only those."
            )
            rows = np.sort(np.random.default_rng(0).choice(rows, MOST_ROWS, replace=False))
        self._rows = rows[np.argsort(view.section_codes[rows], kind="stable")]
        self.sections, places = self._lay_out(view)
        self.x, self.y = (self._numbers(along, 4) for along in places.T)
        self.ids = blobs.add("\0".join(view.ids[self._rows]).encode())
        self.outlines = None
        if (boundaries := view.dataset.boundaries) and any(section["image"] for section in self.sections):
            if len(self._rows) <= MOST_OUTLINED:
                self.outlines = self._outlines(view, boundaries)
            else:
                self.notes.append(f"Cells are dots, since a page holds the outlines of {MOST_OUTLINED:,} at most.")

    def add(self, title: str, layers: Sequence[Layer], **options: object) -> int | None:
        """The map's number, or None if the page has no room for it."""
        described = []
        for at, layer in enumerate(layers[:MOST_LAYERS]):
            # Keep a fifth of the budget for the first two layers of later maps.
            if self._bytes < VALUE_BYTES * (1 if at < 2 else 0.8):
                described.append(self._layer(layer, layer.values))
        if len(described) < len(layers):
            self.notes.append(f"{title}: the page has room for {len(described)} of {len(layers)} maps.")
        return self._add(title, described, options)

    def add_genes(self, title: str, expression: GeneValues, layers: Sequence[Layer], asked: int) -> int | None:
        """Stores raw counts, which compress well and appear in tooltips. The page's script normalises them.

        The first `asked` are held whatever room they take.
        """
        described: list[dict[str, Any]] = []
        before = self._bytes
        for layer, counts in zip(layers, expression.values, strict=True):
            if len(described) < asked or self._bytes - before < GENE_BYTES:
                described.append(self._layer(layer, counts))
        depth = {"totals": self._numbers(expression.totals[self._rows], 3), "median": expression.median_total}
        number = self._add(title, sorted(described, key=lambda layer: layer["name"]), {"depth": depth})
        self._bytes = before
        return number

    def add_intervals(self, number: int, low: Sequence[Layer], high: Sequence[Layer]) -> None:
        if len(self._rows) <= MOST_PRECISE_ROWS:
            ends = {first.name: (first, second) for first, second in zip(low, high, strict=True)}
            for layer in self.entries[number]["layers"]:
                layer["interval"] = [self._numbers(end.values[self._rows], 2) for end in ends.get(layer["name"], ())]

    def description(self) -> dict[str, Any]:
        rows = {"x": self.x, "y": self.y, "ids": self.ids, "outlines": self.outlines}
        return {"sections": self.sections, "maps": self.entries, "cautions": self.cautions, **rows}

    def _outlines(self, view: View, boundaries: Boundaries) -> dict[str, Any]:
        """Vertices as steps from each row's position, in units of its own, so that a byte holds each."""
        offsets = np.asarray(boundaries.offsets)
        sizes, vertices = np.diff(offsets)[self._rows], np.asarray(boundaries.vertices)
        chosen = offsets[self._rows, None] + sizes[:, None] * np.arange(OUTLINE_VERTICES) // OUTLINE_VERTICES
        steps = vertices.take(chosen, axis=0, mode="clip") - view.positions[self._rows, None].astype(np.float32)
        steps[sizes < 3] = 0
        units = np.abs(np.nan_to_num(steps, copy=False)).max(axis=(1, 2)) / 127
        coded = np.rint(steps / np.maximum(units, 1e-30)[:, None, None]).astype(np.int8)
        for section in self.sections:
            units[section["start"] : section["stop"]] *= section["zoom"]
        steps_blob = self._blobs.add(coded.tobytes())
        return {"vertices": OUTLINE_VERTICES, "steps": steps_blob, "units": self._blobs.add_numbers(units, 3)}

    def _add(self, title: str, layers: list[dict[str, Any]], options: dict[str, object]) -> int | None:
        if not layers:
            return None
        self.entries.append({"title": title, "layers": layers, **options})
        return len(self.entries) - 1

    def _numbers(self, values: Array, width: int | None) -> dict[str, int]:
        before = self._blobs.size
        stored = self._blobs.add_numbers(values, width)
        self._bytes += self._blobs.size - before
        return stored

    def _layer(self, layer: Layer, values: Array) -> dict[str, Any]:
        values = values[self._rows]
        is_whole = bool((np.isnan(values) | (values == np.rint(values))).all())
        digits = None if is_whole else 3 if len(values) <= MOST_PRECISE_ROWS else 2
        described = {"name": layer.name, "values": self._numbers(values, digits), "digits": digits or 0}
        described |= (
            {"verdict": layer.caution.verdict, "caution": in_a_sentence(layer.caution)} if layer.caution else {}
        )
        if layer.legend is not None:
            doubted = {name: each for name, each in layer.label_cautions.items() if name in layer.legend}
            return described | {
                "names": [*layer.legend],
                "colours": [*layer.legend.values()],
                "verdicts": [doubted[name].verdict if name in doubted else "" for name in layer.legend],
                **({"kin": [layer.kin.get(name, "") for name in layer.legend]} if layer.kin else {}),
            }
        scale = layer.scale
        ends = {"low": scale.low, "high": scale.high, "stops": scale.stops, "clipped": scale.is_clipped}
        return described | ends | {"unit": layer.unit, "share": layer.is_share, "gene": layer.is_gene}

    def _lay_out(self, view: View) -> tuple[list[dict[str, Any]], Array]:
        """Sections share one scale where each one's is known, so that their sizes can be compared."""
        sections = view.dataset.sections
        starts = np.searchsorted(view.section_codes[self._rows], np.arange(len(sections) + 1)).tolist()
        places = view.positions[self._rows].astype(float)
        parts = [
            (section, start, stop)
            for section, start, stop in zip(sections, starts, starts[1:], strict=False)
            if stop > start
        ]
        spacings = [row_spacing(places[start:stop]) for _, start, stop in parts]
        has_scales = all(section.microns_per_unit for section in sections)
        # Sections with similar spacings are assumed to share a unit.
        has_one_unit = max(spacings, default=1) < 2 * min(spacings, default=1)
        pixels = IMAGE_PIXELS / max(1, sum(bool(section.image) + len(section.stains) for section in sections))
        described: list[dict[str, Any]] = []
        for (section, start, stop), spacing in zip(parts, spacings, strict=True):
            own = places[start:stop]
            diameter = row_diameter(section, own, spacing)
            zoom = (section.microns_per_unit if has_scales else None) or (1 if has_one_unit else 1 / spacing)
            corner = own.min(axis=0) - spacing
            size = (own.max(axis=0) + spacing - corner) * zoom
            own[:] = (own - corner) * zoom
            frame = pixel_affine(section, view.dataset.platform)
            from_page = np.array([[1 / zoom, 0, corner[0]], [0, 1 / zoom, corner[1]], [0, 0, 1]])
            described.append(
                {
                    "name": section.name,
                    "start": start,
                    "stop": stop,
                    "size": size.tolist(),
                    "radius": diameter * zoom / 2,
                    "hasSize": bool(section.spot_diameter),
                    "spacing": spacing * zoom,
                    "lattice": is_lattice(own),
                    "toPixels": (from_page[:2] if frame is None else frame @ from_page).tolist(),
                    "hasPixels": frame is not None,
                    "unit": "µm" if section.microns_per_unit else "units",
                    "length": (section.microns_per_unit or 1) / zoom,
                    "zoom": zoom,
                    "image": bool(section.image or section.stains),
                    "pictures": _pictures(section, corner, zoom, pixels),
                }
            )
        for part, corner in zip(described, _pack_in_rows(np.array([part["size"] for part in described])), strict=True):
            part["corner"] = corner.tolist()
            places[part["start"] : part["stop"]] += corner
        return described, places


def _pack_in_rows(sizes: Array) -> Array:
    """Top-left corners for boxes laid out in rows, with the row length that best fills a wide screen."""
    if not len(sizes):
        return sizes
    padded = sizes + sizes.mean() * np.array([0.08, 0.2])

    def extent(count: int) -> float:
        starts = np.arange(0, len(sizes), count)
        width, height = np.add.reduceat(padded[:, 0], starts).max(), np.maximum.reduceat(padded[:, 1], starts).sum()
        return float(max(width, SCREEN_SHAPE * height))

    count = min(range(1, len(sizes) + 1), key=extent)
    corners, top = np.empty_like(sizes), 0.0
    for start in range(0, len(sizes), count):
        widths, heights = padded[start : start + count].T
        corners[start : start + count] = np.c_[
            widths.cumsum() - widths - widths.sum() / 2, top + (heights.max() - heights) / 2
        ]
        top += heights.max()
    return corners


def _pictures(section: Section, corner: Array, zoom: float, most_pixels: float) -> list[dict[str, Any]]:
    side, found = min(LONGEST_SIDE, math.sqrt(most_pixels)), []
    if section.image:
        picture = PIL.Image.fromarray(np.asarray(section.image.pixels))
        found.append(("Tissue", np.r_[0, 0, picture.size] / section.image.scale, _jpeg(picture, side)))
    for stain in section.stains:
        picture = PIL.Image.open(io.BytesIO(content := np.asarray(stain.jpeg).tobytes()))
        found.append((stain.key, np.array(stain.box), content if max(picture.size) <= side else _jpeg(picture, side)))
    return [
        {
            "name": name,
            "box": (np.r_[box[:2] - corner, box[2:] - box[:2]] * zoom).tolist(),
            "source": f"data:image/jpeg;base64,{base64.b64encode(content).decode()}",
        }
        for name, box, content in found
    ]


def _jpeg(picture: PIL.Image.Image, side: float) -> bytes:
    picture.thumbnail((side, side))
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=80)
    return encoded.getvalue()
