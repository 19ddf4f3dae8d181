"""The steps that every reader shares: features, joins and sections."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from littoral.errors import BadInputError
from littoral.readers import matrices, values
from littoral.readers.features import STAIN, split_features
from littoral.readers.files import check_limit, is_r_file, some
from littoral.readers.images import with_images
from littoral.readers.options import ABOUT_POSITIONS, FOR_EVERY_LAYOUT, ReadOptions, flag
from littoral.readers.sections import find_sections
from littoral.readers.tables import find_column, numbers_of
from littoral.store.dataset import Array, Boundaries, Dataset, RowSlices, Section, Sparse

_DESIGN_COLUMNS = {"patient": ("patient_id", "donor", "donor_id", "subject"), "group": ("condition",)}


@dataclass
class Draft:
    """What an adapter found in one file. `features` is indexed by symbol and may have `gene_id` and `kind`."""

    source: object
    platform: str
    counts: RowSlices
    rows: pd.DataFrame
    features: pd.DataFrame
    positions: Array | None = None
    section: Section = field(default_factory=lambda: Section("section"))
    section_labels: Any = None  # each row's section, where one file holds several
    are_intensities: bool = False  # where the file says so; otherwise the values decide
    judgement: values.Judgement | None = None  # where the adapter has already judged them
    origin: str = ""  # of the values, for the notes
    boundaries: Boundaries | None = None
    notes: list[str] = field(default_factory=list)
    set_aside: dict[str, int] = field(default_factory=dict)


def assemble(draft: Draft, options: ReadOptions) -> Dataset:
    shape = matrices.check_shape(draft.counts.shape, draft.source)
    if shape != (len(draft.rows), len(draft.features)):
        raise mismatch(draft.source, shape, len(draft.rows), len(draft.features))
    _refuse_unheeded(draft, options)
    if options.section_column:
        draft.section_labels, notes = find_sections(draft.rows, None, options, draft.source)
        draft.notes += notes
    rows = draft.rows.copy()
    rows["section"] = sections = section_column(draft)
    if draft.section_labels is not None and (unnamed := pd.isna(draft.section_labels).sum()):
        draft.notes.append(f"{unnamed} rows name no section; they form the section 'no section'.")
    draft.positions = _without_placeholders(draft, sections.codes)
    for role, names in _DESIGN_COLUMNS.items():
        if role not in rows and (stated := find_column(rows.columns, (role, *names))) is not None:
            rows[role] = rows[stated]
    judged = draft.judgement or values.judge(draft.counts, sections)
    are_counts = _are_counts(draft, judged, options)
    if draft.origin:
        draft.notes.insert(0, f"{'Counts' if are_counts else 'Intensities'} are from {draft.origin}.")
    if judged.lacking is not None:
        draft.counts = matrices.each_block(draft.counts, partial(_without_gaps, judged.lacking, sections.codes))
        draft.notes.append(
            f"{judged.lacking.any(axis=0).sum():,} genes are NaN in whole sections, so unmeasured there."
        )
    counts, genes, targets = split_features(draft, rows, are_counts)
    measured = None
    if judged.lacking is not None:
        measured = matrices.move_columns(sparse.csr_matrix(~judged.lacking), targets, len(genes))[:].toarray()
    must_be_whole = judged.kind in (values.COUNTS, values.EMPTY) and not options.values and are_counts
    section = replace(
        draft.section,
        microns_per_unit=options.microns_per_unit or draft.section.microns_per_unit,
        spot_diameter=options.spot_diameter or draft.section.spot_diameter,
        to_pixels=scaling(options.image_scale) if options.image_scale else draft.section.to_pixels,
    )
    dataset = Dataset(
        matrices.each_block(counts, partial(_checked, draft.source, are_counts, must_be_whole)),
        with_unique_ids(rows, draft.notes, draft.source, is_spatial=draft.positions is not None),
        genes,
        tuple(replace(section, name=name) for name in sections.categories),
        draft.positions,
        platform=draft.platform,
        values="counts" if are_counts else "intensities",
        measured=measured,
        boundaries=None if options.skip_images else _fitting_outlines(draft),
        notes=tuple(draft.notes),
        set_aside=draft.set_aside,
    )
    return with_images(dataset, {}, options)


def _refuse_unheeded(draft: Draft, options: ReadOptions) -> None:
    """Visium HD's ids show that the rows are the bins or the cells that were asked for."""
    ids = draft.rows.index[[0, -1]].astype(str)
    marks = {"bin_size": f"s_{options.bin_size or 0:03g}um_", "segmented": "cellid_"}
    met = [name for name, mark in marks.items() if mark in ids[0] and mark in ids[-1]]
    options.refuse_all_but(draft.source, *FOR_EVERY_LAYOUT, *met)
    if draft.positions is None and (name := next((each for each in options.given() if each in ABOUT_POSITIONS), None)):
        raise BadInputError(
            "BAD_OPTION",
            f"No coordinates were found in {draft.source}, so {flag(name)} has nothing to describe. Leave it out, or "
            "name them with --coordinates.",
        )


def _fitting_outlines(draft: Draft) -> Boundaries | None:
    """Outlines in another frame than the positions would be drawn, and measured, in the wrong place."""
    if draft.boundaries is None or draft.positions is None:
        return None
    vertices, offsets = draft.boundaries.vertices, draft.boundaries.offsets
    drawn = np.flatnonzero((np.diff(offsets) > 2) & np.isfinite(draft.positions).all(axis=1))
    rings = (vertices[offsets[row] : offsets[row + 1]] - draft.positions[row] for row in drawn[:: 1 + len(drawn) // 99])
    is_near = [np.abs(ring.mean(axis=0)).max() <= np.ptp(ring, axis=0).max() for ring in rings]
    if 2 * sum(is_near) >= len(is_near):
        return draft.boundaries
    draft.notes.append("Read without cell outlines: they do not lie around the cells' positions.")
    return None


def mismatch(source: object, shape: Sequence[int], ids: int, names: int) -> BadInputError:
    return BadInputError(
        "MISMATCHED_FILES",
        f"{source} has {shape[0]} rows and {shape[1]} features, but {ids} ids and {names} feature names. "
        "Use the files of one run, whole.",
    )


def _without_placeholders(draft: Draft, sections: Array) -> Array | None:
    """Programs write (0, 0) or (-1, -1) for a cell that has no position. One cell of a section may really lie there."""
    if (positions := draft.positions) is None:
        return None
    is_unplaced = np.zeros(len(positions), bool)
    for placeholder in (0, -1):
        rows = np.flatnonzero((positions == placeholder).all(axis=1))
        is_unplaced[rows] = np.bincount(sections[rows])[sections[rows]] > 1
    if not is_unplaced.any():
        return positions
    draft.notes.append(f"{is_unplaced.sum():,} rows share the position (0, 0) or (-1, -1), so were taken to have none.")
    return np.where(is_unplaced[:, None], np.nan, positions)


def scaling(factor: float) -> tuple[float, ...]:
    return factor, 0.0, 0.0, 0.0, factor, 0.0


def section_column(draft: Draft) -> pd.Categorical:
    if draft.section_labels is None:
        return pd.Categorical.from_codes(np.zeros(len(draft.rows), np.int8), [draft.section.name])
    codes, labels = pd.factorize(pd.Series(draft.section_labels), sort=True)
    check_limit("sections", len(labels), draft.source)
    merged, names = pd.factorize(np.array([*(str(label).strip() for label in labels), "no section"], object))
    return pd.Categorical.from_codes(merged[codes], names).remove_unused_categories()


def _are_counts(draft: Draft, judged: values.Judgement, options: ReadOptions) -> bool:
    """False for intensities. Values that are neither are refused."""
    has_stain = judged.is_dense_panel and any(map(STAIN.match, draft.features.index.astype(str)))
    is_protein = draft.are_intensities or has_stain or judged.looks_like_intensities
    if options.values == "intensities" or (is_protein and not options.values):
        return False
    if judged.kind not in (values.COUNTS, values.EMPTY):
        if judged.kind != values.FRACTIONAL and not options.values:
            raise no_counts(draft.source, judged.described("it"))
        draft.notes.append("The counts are fractional, as after decontamination. They are used as they are.")
    return True


def no_counts(source: object, found: str) -> BadInputError:
    place = "in R, as the layer or assay counts" if is_r_file(source) else "in AnnData, in X or in layers['counts']"
    return BadInputError(
        "NO_COUNTS",
        f"{source} has no raw counts: {found}. The models need counts: save them before normalising ({place}). If they "
        "are counts or protein intensities, say which with --values.",
    )


def _without_gaps(lacking: Array, codes: Array, block: Sparse, start: int) -> Sparse:
    block = block.copy()
    block.data[np.isnan(block.data) & lacking[codes[start + block.tocoo().row], block.indices]] = 0
    return block


def _checked(source: object, are_counts: bool, must_be_whole: bool, block: Sparse, start: int) -> Sparse:
    """Canonical float32 CSR with finite values. The matrix was judged by a sample, and here every row is seen."""
    block = block.astype(np.float32, copy=False)
    lowest, smallest = -1e-9 if are_counts else -np.inf, block.data.min(initial=1)
    if not (smallest > lowest and block.data.max(initial=0) < np.inf):
        at = int(np.argmin(np.isfinite(block.data) & (block.data > lowest)))
        row = start + int(np.searchsorted(block.indptr, at, side="right"))
        raise BadInputError(
            "BAD_VALUES", f"{source} holds {block.data[at]} in row {row}, which is no count. Supply the raw counts."
        )
    probes = block.data[::13]  # a transformed row has fractions all along it
    if must_be_whole and (np.abs(probes - np.rint(probes)) > values.WHOLE_TOLERANCE).sum() > values.FEWEST_ROWS:
        kind = values.kind_of_values(block)
        if kind != values.FRACTIONAL:
            raise no_counts(source, f"some of the rows from {start + 1:,} to {start + block.shape[0]:,} hold {kind}")
    block.sum_duplicates()
    if smallest <= 0:
        block.eliminate_zeros()
    return block


def with_unique_ids(rows: pd.DataFrame, notes: list[str], source: object, *, is_spatial: bool) -> pd.DataFrame:
    """Ids stay as they are if they are unique. Otherwise they become SECTION_ID, with the original in a column."""
    ids = rows.index.astype(str).rename(None)
    if ids.is_unique:
        return rows.set_axis(ids)
    joined = ids
    if rows["section"].nunique() > 1:
        joined = pd.Index(rows["section"].astype(str).to_numpy(object) + "_" + ids.to_numpy(object))
    if joined.has_duplicates:
        if is_spatial:
            raise BadInputError(
                "REPEATED_IDS",
                f"{source} repeats ids within a section ({some(ids[joined.duplicated()])}). If it joins several "
                "sections, name their column with --section-column; otherwise remove the repeated rows.",
            )
        repeat = pd.Series(joined).groupby(joined.to_numpy()).cumcount().to_numpy()
        joined = joined.where(repeat == 0, joined + "#" + (repeat + 1).astype(str))
    notes.append(f"Ids repeat, so they were made unique (such as {joined[-1]}); the column original_id keeps them.")
    known = rows["original_id"].to_numpy(object) if "original_id" in rows else ids
    return rows.assign(original_id=np.where(pd.isna(known), ids, known)).set_axis(joined)


def join(ids: Iterable[str], table: pd.DataFrame, matrix: object, source: object) -> pd.DataFrame:
    """The row of `table` for each of the matrix's ids. A join that would lose a row is an error."""
    wanted = pd.Index(ids)
    if wanted.equals(table.index) and wanted.is_unique:
        return table
    if table.index.has_duplicates:
        table = table[~(table.index.duplicated() & table.duplicated())]
    if table.index.has_duplicates:
        repeated = table.index[table.index.duplicated()]
        raise BadInputError("REPEATED_IDS", f"{source} repeats the ids {some(repeated)}. Give each id one row.")
    found = table.index.get_indexer(wanted)
    if (found < 0).any():
        raise BadInputError(
            "MISMATCHED_FILES",
            f"{source} has no row for {(found < 0).sum():,} of the {len(wanted):,} ids in {matrix} "
            f"({some(wanted[found < 0])}). It is truncated or from another sample: use the files of one run, whole.",
        )
    return table.iloc[found]


def coordinates(table: pd.DataFrame, columns: Sequence[Any], source: object) -> Array:
    """Rows × 2, NaN where a value is missing. Text that is no number is an error."""
    numbers = np.column_stack([numbers_of(table[name]).to_numpy(float, na_value=np.nan) for name in columns])
    unknown = ~np.isfinite(numbers)
    for name, is_unknown in zip(columns, unknown.T, strict=True):
        text = table[name][is_unknown].dropna().astype(str).str.strip()
        text = text[~text.str.lower().isin(["", "na", "nan", "none", "inf", "-inf"])]
        if len(text):
            raise BadInputError(
                "BAD_COORDINATES",
                f"{source} has {text.iloc[0]!r} as the {name} of {text.index[0]}. Write coordinates as plain "
                "numbers, such as 1234.5.",
            )
    numbers[unknown.any(axis=1)] = np.nan
    return numbers


def outlines(owners: Array, vertices: Array, rows: int) -> Boundaries:
    """`owners` gives each vertex's row, or -1."""
    if not (owners >= 0).any():
        raise BadInputError("MISMATCHED_FILES", "None of the outlines' ids is in the matrix.")
    order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
    offsets = np.concatenate([[0], np.cumsum(np.bincount(owners[order], minlength=rows))])
    return Boundaries(vertices[order].astype(np.float32, copy=False), offsets)


def polygon_outlines(owners: Array, shapes: Array, rows: int) -> Boundaries:
    """The outer ring of each row's largest polygon."""
    import shapely

    parts, shape_of_part = shapely.get_parts(shapes, return_index=True)
    order = np.argsort(-shapely.area(parts), kind="stable")
    largest = order[np.unique(owners[shape_of_part][order], return_index=True)[1]]
    vertices, ring = shapely.get_coordinates(shapely.get_exterior_ring(parts[largest]), return_index=True)
    return outlines(owners[shape_of_part][largest][ring], vertices, rows)
