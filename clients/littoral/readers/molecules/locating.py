"""Which of many small polygons holds each of very many points."""

import numpy as np
import shapely

from littoral.store.dataset import Array, Boundaries

MOST_SQUARES, MOST_PREPARED, POINTS_AT_ONCE = 1 << 24, 200_000, 1 << 18


def polygons_of(boundaries: Boundaries) -> Array:
    """None for a row without an outline."""
    sizes = np.diff(boundaries.offsets)
    shapes, is_drawn = np.full(len(sizes), None), sizes > 2
    vertices = np.asarray(boundaries.vertices, float)[np.repeat(is_drawn, sizes)]
    owners = np.repeat(np.arange(is_drawn.sum()), sizes[is_drawn])
    shapes[is_drawn] = shapely.polygons(shapely.linearrings(vertices, indices=owners))
    return shapes


class Locator:
    """A grid lists the polygons whose boxes touch each square, so a point meets about one and is never an object."""

    def __init__(self, shapes: Array) -> None:
        self._shapes, self._boxes = shapes, shapely.bounds(shapes)
        self._is_prepared = np.zeros(len(shapes), bool)
        drawn = np.flatnonzero(np.isfinite(self._boxes).all(axis=1))
        boxes = self._boxes[drawn]
        self._corner, sides = boxes[:, :2].min(axis=0), boxes[:, 2:] - boxes[:, :2]
        extent = boxes[:, 2:].max(axis=0) - self._corner
        self._side = max(np.sqrt(np.mean(sides**2)) / 3, extent.max() / np.sqrt(MOST_SQUARES), 1e-9)
        self._size = (extent // self._side).astype(int) + 1
        first, last = (((boxes[:, at : at + 2] - self._corner) // self._side).astype(int) for at in (0, 2))
        spans = last - first + 1
        owners, within = _runs(spans.prod(axis=1))
        y, x = np.divmod(within, spans[owners, 0])
        squares = (first[owners, 1] + y) * self._size[0] + first[owners, 0] + x
        self._listed = drawn[owners[np.argsort(squares, kind="stable")]].astype(np.int32)
        self._starts = np.append(0, np.cumsum(np.bincount(squares, minlength=self._size.prod())))

    def __call__(self, x: Array, y: Array) -> Array:
        """Each point's polygon, or -1. Of several, the first."""
        parts = [slice(start, start + POINTS_AT_ONCE) for start in range(0, len(x), POINTS_AT_ONCE)]
        return np.concatenate([np.empty(0, np.int32), *(self._locate(x[part], y[part]) for part in parts)])

    def _locate(self, x: Array, y: Array) -> Array:
        column, row = (
            ((along - start) / self._side).clip(0, size - 1).astype(int)
            for along, start, size in zip((x, y), self._corner, self._size, strict=True)
        )
        squares = row * self._size[0] + column
        starts = self._starts[squares]
        points, within = _runs(self._starts[squares + 1] - starts)
        shapes, across, down = self._listed[starts[points] + within], x[points], y[points]
        left, top, right, bottom = self._boxes.take(shapes, axis=0).T
        near = np.flatnonzero((left <= across) & (across <= right) & (top <= down) & (down <= bottom))
        self._prepare(shapes[near])
        hits = near[shapely.intersects_xy(self._shapes[shapes[near]], across[near], down[near])][::-1]
        found = np.full(len(x), -1, np.int32)
        found[points[hits]] = shapes[hits]
        return found

    def _prepare(self, wanted: Array) -> None:
        """A prepared polygon answers faster and takes kilobytes, so only those of late are kept."""
        if self._is_prepared.sum() > MOST_PREPARED:
            shapely.destroy_prepared(self._shapes[self._is_prepared])
            self._is_prepared[:] = False
        new = np.unique(wanted[~self._is_prepared[wanted]])
        shapely.prepare(self._shapes[new])
        self._is_prepared[new] = True


def _runs(lengths: Array) -> tuple[Array, Array]:
    """For runs of these lengths laid end to end, each item's run and its place in it."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners]
