"""Which section each row lies in. A column's name proposes sections, and the geometry has the last word."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.readers.files import LIMITS
from littoral.readers.options import ReadOptions
from littoral.readers.tables import cell_text, column_key, find_column, need_column
from littoral.store.dataset import Array

SECTION_COLUMNS = (
    *("section", "section_id", "library_id", "slice", "slice_id"),
    *("sample", "sample_id", "sample_name", "slide", "slide_id", "image_id"),
)
# These also name things that are not sections, so they count only where the rows look concatenated.
_POSSIBLE = re.compile(r"batch|origident|library|dataset|patient|donor|specimen|s(ample|ection|li[cd]e)|tissuename")
PROBES, FEWEST_ROWS = 10_000, 50
MOST_REPEATED = 0.25  # cells may share a centroid by rounding; more are sections lying on one another
FEWEST_PAIRS = 24  # expected to share a label, before their absence means anything
LEAST_MIXED = 0.15  # of rows, next to another label; fields of view that only touch stay below it
# Of rows, within another label's area. Many labels may be fields of view, whose margins are imaged twice.
LEAST_WITHIN, LEAST_WITHIN_FIELDS, MOST_SLIDES = 0.02, 0.1, 8
AROUND = 24  # neighbours that show whether a row lies within their area


def find_sections(
    rows: pd.DataFrame, positions: Array | None, options: ReadOptions, source: object, names: Sequence[str] = ()
) -> tuple[Any, list[str]]:
    """Each row's section, or None for a single one, and notes. `names` are columns to try before the usual ones."""
    if options.section_column == "none" and "none" not in rows:
        return None, []
    if options.section_column:
        column = need_column(rows, [options.section_column], source)
        return rows[column], [f"Sections are from the column {column!r}."]
    column = _named_column(rows, positions, names)
    labels: Any = None if column is None else rows[column]
    notes = [] if column is None else [f"Sections are from the column {column!r}."]
    for _ in range(3) if positions is not None else ():  # slides, their sections, and those sections' fields
        codes = np.zeros(len(rows), int) if labels is None else pd.factorize(labels)[0]
        if not (found := _stacked(rows, np.asarray(positions), codes, source)):
            break
        name, parts = found
        is_nested = labels is None or (pd.Series(codes).groupby(pd.factorize(parts)[0]).nunique() == 1).all()
        labels = (
            parts if is_nested else labels.astype(object).map(cell_text) + "_" + parts.astype(object).map(cell_text)
        )
        notes = [*notes * (not is_nested), f"Rows lie on one another in space, so they were split by {name}."]
    return labels, notes


def are_side_by_side(positions: Array, sections: pd.Series) -> bool:
    """Whether the sections could share one image: nearly every row's nearest neighbour is in its own."""
    placed = np.isfinite(positions).all(axis=1)
    if placed.sum() < 8:
        return False
    pairs = sections.cat.codes.to_numpy()[placed][_neighbours(positions[placed], np.zeros(placed.sum()))[0]]
    return bool((pairs[:, 0] != pairs[:, 1]).mean() < LEAST_MIXED)


def are_depths(positions: Array, planes: Array) -> bool:
    """Whether the planes are depths within one section: they are mixed, and cells keep their distance across them."""
    placed = np.isfinite(positions).all(axis=1)
    if placed.sum() < FEWEST_ROWS:
        return False
    points, codes = positions[placed], pd.factorize(planes[placed], use_na_sentinel=False)[0]
    row, nearest = _neighbours(points, np.zeros(len(points)))[0][:, :2].T
    closest, usual = np.quantile(np.linalg.norm(points[row] - points[nearest], axis=1), [0.05, 0.5])
    by_chance = ((np.bincount(codes) / len(codes)) ** 2).sum()
    # Among points at random, the closest twentieth are within 0.27 of the usual distance.
    return bool(0.8 * by_chance < (codes[row] == codes[nearest]).mean() < 1 - LEAST_MIXED and closest > 0.45 * usual)


def _named_column(rows: pd.DataFrame, positions: Array | None, names: Sequence[str]) -> Any:
    """The first usual column that divides the rows, without giving each its own name."""
    usual = [each for name in (*names, *SECTION_COLUMNS) if (each := find_column(rows.columns, [name])) is not None]
    possible = [name for name in rows if _POSSIBLE.search(column_key(name))] if positions is not None else []
    for column in (*usual, *sorted(possible, key=lambda name: rows[name].dtype.kind != "O")):
        codes, labels = pd.factorize(rows[column])
        is_joined = np.count_nonzero(np.diff(codes)) == len(labels) - 1 or rows.index.has_duplicates
        is_joined &= len(labels) <= max(len(rows) / 10, 4) and not (labels.dtype.kind == "f" and (labels % 1).any())
        if len(labels) > 1 and (len(labels) < len(rows) or len(rows) <= 20) and (column in usual or is_joined):
            return column
    return next((column for column in usual if rows[column].nunique() == 1), None)


def _stacked(rows: pd.DataFrame, positions: Array, codes: Array, source: object) -> tuple[str, pd.Series] | None:
    """The labels that tell apart sections lying on one another.

    In one tissue, cells and spots keep their distance, and the closest pairs are the most alike. So where the
    closest pairs hardly ever share a label that ordinary neighbours do, the label names sections.
    """
    placed = np.flatnonzero(np.isfinite(positions).all(axis=1))
    points = pd.DataFrame({"place": positions[placed] @ [1, 1j], "section": codes[placed]})
    is_repeat = points.duplicated(None if codes.any() else "place").to_numpy()
    share = pd.Series(is_repeat).groupby(codes[placed]).transform("mean").to_numpy() if is_repeat.any() else 0
    is_copied = (share > MOST_REPEATED) & (is_repeat.sum() > 2)
    is_heap = points[is_repeat].duplicated().reindex(points.index, fill_value=False).to_numpy()  # such as (0, 0)
    kept = placed[~is_heap | is_copied]
    if len(kept) < (8 if np.any(is_copied) else FEWEST_ROWS):
        return None
    places = positions[kept]
    neighbours, closest = _neighbours(places, codes[kept])
    (row, nearest), others = kept[neighbours[:, :2]].T, kept[neighbours[closest, 3:6]]

    def is_apart(labels: Array, least_mixed: float = LEAST_MIXED) -> bool:
        is_shared, own = labels[row] == labels[nearest], labels[row[closest]]
        by_chance = np.bincount(labels)[own] / len(labels)
        expected = np.maximum((own[:, None] == labels[others]).mean(axis=1).cumsum(), by_chance.cumsum())
        is_rare = (expected >= (3 if np.any(is_copied) else FEWEST_PAIRS)) & (
            is_shared[closest].cumsum() < expected / 6
        )
        is_stacked = (~is_shared).mean() > least_mixed and is_rare[len(closest) // 25 :].any()
        return bool(is_stacked and not _are_lines(places, labels[kept]))

    def overlap(labels: Array) -> bool:
        is_patchy = len(kept) > AROUND and (labels[row] == labels[nearest]).mean() > 0.5  # spares most columns the rest
        return bool(is_patchy and _overlap_in_part(places, labels[kept], neighbours))

    found: list[tuple[tuple[int, ...], str, pd.Series]] = []
    for name, labels in _candidates(rows) if len(closest) else ():
        numbered, levels = pd.factorize(labels, use_na_sentinel=False)
        if 1 < len(levels) <= min(LIMITS["sections"], len(rows) // 5) and (is_apart(numbered) or overlap(numbered)):
            is_usual, is_text = bool(_POSSIBLE.search(column_key(name))), levels.inferred_type != "integer"
            found.append(((not is_usual, len(levels), not is_text, len(found)), name, labels))
    if found:
        return min(found, key=lambda each: each[0])[1:]
    # Without a label: rows that were joined in turn, and those before and after their mean place changes most.
    drift = np.abs(np.cumsum((flat := places[:, 0] + 1j * places[:, 1]) - flat.mean()))
    order = np.arange(len(rows))
    is_whole = is_repeat.mean() < LEAST_WITHIN  # a few shared centroids show nothing
    halves = (order > kept[drift.argmax()]).astype(int)
    if np.any(is_copied) or (is_whole and (is_apart(order * 8 // len(rows), 3 * LEAST_MIXED) or overlap(halves))):
        raise BadInputError(
            "STACKED_SECTIONS",
            f"In {source}, rows lie on one another in space, as when sections or fields of view are joined, and no "
            "column tells them apart. Add one and name it with --section-column, or give global coordinates with "
            "--coordinates. If this is one section, pass --section-column none.",
        )
    return None


def _are_lines(points: Array, labels: Array) -> bool:
    """A row or column of a grid is a coordinate: it has no area."""
    lines = points[labels == np.bincount(labels).argmax()]
    narrow, long = np.linalg.eigvalsh(np.cov(lines.T)) if len(lines) > 2 else (1, 1)
    return bool(narrow < 1e-4 * long)


def _overlap_in_part(points: Array, labels: Array, neighbours: Array) -> bool:
    """Whether the labels keep to themselves but for an area, in which close pairs share one less than chance has it.

    On eight real tissues, sections that overlap by a tenth score 3 or more, and no type or region scores 1.
    """
    is_other = labels[neighbours[:, 1:]] != labels[neighbours[:, :1]]
    if is_other.any(axis=1).mean() > 0.7:
        return False
    is_mixed = np.abs(is_other[:, 4:].mean(axis=1) - 0.5) < 0.3
    is_other, offsets = (
        is_other[is_mixed],
        (points[neighbours[is_mixed, 1:]] - points[neighbours[is_mixed, :1]]) @ [1, 1j],
    )
    sides = is_other[:, 4:], ~is_other[:, 4:]
    leans = [np.abs((offsets[:, 4:] * side).sum(axis=1)) / side.sum(axis=1).clip(1) for side in sides]
    is_within = np.maximum(*leans) < 0.4 * np.abs(offsets[:, -1])  # at a border, each label is on one side
    least = LEAST_WITHIN if labels.max() < MOST_SLIDES else LEAST_WITHIN_FIELDS
    if is_within.sum() < max(FEWEST_PAIRS, least * len(neighbours)):
        return False
    closeness = np.abs(offsets[is_within, 0] / offsets[is_within, -1])
    is_shared = ~is_other[is_within][closeness <= np.median(closeness)]
    seen, expected = is_shared[:, 0].mean(), is_shared[:, 4:].mean()
    return bool(seen < 0.7 * expected and expected - seen > 3 * np.sqrt(2 * expected * (1 - expected) / len(is_shared)))


def _neighbours(points: Array, codes: Array) -> tuple[Array, Array]:
    """Some rows, each followed by its neighbours from the nearest on; and which are unusually close, in order."""
    from scipy.spatial import KDTree

    apart = np.column_stack([points, codes * (1 + np.ptp(points))])
    probes = np.arange(0, len(points), 1 + len(points) // PROBES)
    distances, found = KDTree(apart, 32, False, balanced_tree=False).query(apart[probes], min(AROUND + 1, len(points)))
    found[:, :2] = np.column_stack([probes, np.where(found[:, 0] == probes, found[:, 1], found[:, 0])])
    closest = np.argsort(distances[:, 1], kind="stable")[: len(probes) // 2]
    closest = closest[distances[closest, 1] <= 0.75 * distances[closest, 4]]  # on one grid, none is
    is_again = pd.DataFrame(np.sort(found[closest, :2])).duplicated().to_numpy()
    return found, closest[~is_again]


def _candidates(rows: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    """Every column, then the marks that Seurat, anndata and Space Ranger add to the ids of joined samples."""
    yield from ((f"the column {name!r}", column) for name, column in rows.items())
    for end, pattern in (("start", r"^(.+?)[_:]"), ("start", r"^(.+)[_:]"), ("end", r"[-_](\w+)$")):
        ids = pd.Series(rows.index.astype(str), index=rows.index)
        if 1 < ids[:: 1 + len(ids) // 200].str.extract(pattern)[0].nunique() <= 50:
            yield f"the {end} of their ids", ids.str.extract(pattern)[0]
