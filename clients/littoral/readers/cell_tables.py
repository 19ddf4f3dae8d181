"""Tables with a row for each cell, its position and its measurements: CODEX, QuPath, MCMICRO and the like."""

import re
from collections.abc import Container
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from littoral.errors import BadInputError
from littoral.readers.anndata_layout import place_array_indices
from littoral.readers.assemble import Draft, assemble, coordinates, section_column
from littoral.readers.axes import coordinate_columns, is_coordinate, microns_by_columns, unit_of
from littoral.readers.features import CONTROL_NAME, STAIN
from littoral.readers.files import some
from littoral.readers.large_text import Head, read_dense, read_head
from littoral.readers.molecules.table import GENE_COLUMNS
from littoral.readers.options import ReadOptions
from littoral.readers.phenotypes import take_phenotypes
from littoral.readers.sections import SECTION_COLUMNS, find_sections
from littoral.readers.tables import NUMBER, column_key, find_column, need_column
from littoral.store.dataset import Array, Dataset, Section, Sparse

KNOWN_COLUMNS = [
    shape.format(axis)
    for shape in (
        "{}",
        "{}_centroid",
        "center_{}",
        "centroid_{}",
        "pixel_{}",
        "{}_coord",
        "{}_um",
        "Center{}_global_px",
    )
    for axis in "xy"
]  # they mark the header
FEWEST_ROWS, JUDGED_VALUES = 20, 2**20
_IDS = ("cell_id", "Object ID", "id", "barcode", "cell", "label", "")
MOST_TRAITS = 8  # columns of numbers that describe a molecule, such as its quality and its distance from a nucleus
_ID = re.compile(r"[_. ](id|ID|Id)([_. ]|$)|[a-z]ID$")
_AKOYA = re.compile(r"cyc_?\d+_ch_?\d+:(.+)|(.+):cyc_?\d+_ch_?\d+", re.IGNORECASE)
_QUPATH = [
    re.compile(rf"{part}: (.+?):? mean|(.+): {part}: mean|(.+) mean \({part}\)", re.IGNORECASE)
    for part in ("Cell", "Nucleus")
]
_MASK = re.compile(r"_(cell|cellRing|nuclei|nucleiRing|cyto|cytoRing)(Mask)?$")
_WORDS = r"[a-z][a-z\d]*|.*[a-z]{3}[_ ].*|.*[_ ][a-z]{3}.*"
_METADATA = re.compile(
    r"[xyz]tile|tile.*|unnamed\d+|index|(array|image|pxl)?(row|col(umn)?)(infullres)?|anisotropy|age|sex|size|extent|roi|intissue"
    r"|(fov|core|region|group|batch|image|field|class|label|cell|plate|run)(id|number|type)?|n(count|feature|genes|umi).*"
    r"|.*(area|axislength|perimeter|diameter|orientation|centroid|volume|eccentricity|solidity|circularity|cluster"
    r"|leiden|louvain|patient|donor|sample|section|slide|total|counts|score|percent|umap|tsne).*"
)


def _plain_names(columns: list[str]) -> list[str]:
    """Akoya writes x:x. QuPath writes Centroid X µm, whose micro sign is often mis-encoded."""
    names = [re.sub(r"^(\w+):\1$", r"\1", name) for name in columns]
    return [re.sub(r"^Centroid ([XY]) .*", r"Centroid \1", name) for name in names]


def has_cells(head: Head, options: ReadOptions) -> bool:
    return coordinate_columns(_plain_names(head.outer_columns), options.coordinates) is not None


def read_cell_table(path: Path, options: ReadOptions) -> Dataset:
    stated = read_head(path, KNOWN_COLUMNS)
    head = replace(stated, columns=_plain_names(stated.columns))
    names = pd.DataFrame(columns=list(dict.fromkeys(head.columns)))
    axes, id_column = coordinate_columns(head.columns, options.coordinates) or [], find_column(head.columns, _IDS)
    texts = [id_column, *(find_column(names, [name]) for name in (*SECTION_COLUMNS, options.section_column or "image"))]
    named = [need_column(names, [name], path) for name in (options.metadata or "").split(",") if name]
    channels, is_instrument = _channels(head, {*axes, *texts, *named})
    gene = find_column([name for name in names if name not in named], GENE_COLUMNS)
    if gene is not None and len(channels) <= MOST_TRAITS:
        raise BadInputError(
            "NOT_CELLS",
            f"{path} has a row for each transcript or gene (in the column {gene!r}), not for each cell. Give the "
            "instrument's folder, or a table with a row for each cell and a column for each gene. To count "
            "transcripts, give --bin-size or --molecules.",
        )
    rows, counts = read_dense(path, head, list(channels), texts)
    numeric = rows.select_dtypes("number").dropna(axis=1, how="all")  # some may have been empty at the top
    if len(more := _channels(head, {*axes, *texts, *named}, numeric)[0]) > len(channels):
        channels, (rows, counts) = more, read_dense(path, head, list(more), texts)
    rows, features = (
        rows.loc[:, [":" not in name or name in (*named, *axes, *texts) for name in rows]],
        np.array(list(channels.values()), object),
    )
    draft = Draft(path, "codex", counts, rows, pd.DataFrame(), origin=path.name, are_intensities=is_instrument)
    if len(features) and not is_instrument and (is_odd := _are_no_genes(counts, features, rows)).any():
        rows = rows.assign(**dict(zip(features[is_odd], counts[:, is_odd].toarray().T, strict=True)))
        draft.notes.append(
            f"These columns do not behave as genes or markers, and are metadata: {some(features[is_odd])}."
        )
        counts, features = counts[:, ~is_odd], features[~is_odd]
    draft.rows = rows
    if not len(features) and take_phenotypes(draft):
        rows, counts, features = draft.rows, draft.counts, np.array(draft.features.index, object)
    if not len(features):
        raise BadInputError(
            "NO_GENES",
            f"{path} has positions but no columns of markers or genes, as outlines and cells' metadata do. Give the "
            "instrument's folder, or a table with a column for each gene, or with a column named cell_type.",
        )
    for name in rows.columns.intersection(texts):
        rows[name] = [text.removesuffix(".0") or None for text in rows[name].tolist()]  # Akoya writes ids as floats
    if id_column is not None and rows[id_column].isna().any():
        raise BadInputError("MISSING_ID", f"{path} has rows without a {id_column or 'name'}. Name or remove them.")
    rows = rows.set_axis((rows.index + 1).astype(str)) if id_column is None else rows.set_index(id_column)
    draft.rows, draft.features = rows.drop(columns="", errors="ignore"), pd.DataFrame(index=features)
    draft.positions = coordinates(rows, axes, path)
    in_microns = any(re.match(r"Centroid X .*m$", name) for name in stated.columns) and axes[0] == "Centroid X"
    microns = 1.0 if in_microns else unit_of(axes[0]) or microns_by_columns(draft.positions[:1000], rows[:1000])
    draft.section = Section("", microns)
    place_array_indices(draft, options)
    usual = ["section", "image", *["region"] * is_instrument]
    labels, notes = find_sections(rows, draft.positions, options, path, usual)
    if labels is not None and (options.section_column or labels.nunique() > 1):
        draft.section_labels, draft.notes = labels, draft.notes + notes
    draft.section = replace(draft.section, name=path.name.split(".")[0])
    draft.counts = _without_incomplete_cells(counts, draft)
    # Counts are mostly small. Whole numbers that hardly ever are came from a camera.
    is_counted = (counts.data > 2).sum() < 0.85 * np.prod(counts.shape) and not (counts.data[:10_000] % 1 > 0).any()
    draft.are_intensities |= not is_counted
    dataset = assemble(draft, options.without("coordinates", "metadata", "section_column"))
    return replace(dataset, platform="table" if dataset.values == "counts" else "codex")


def _channels(head: Head, others: set[str], known_numeric: Container[str] = ()) -> tuple[dict[int, str], bool]:
    """The place of each measured column with its marker's name, and whether an instrument's naming showed them."""
    for pattern in (_AKOYA, *_QUPATH):
        if matches := {at: match for at, name in enumerate(head.columns) if (match := pattern.fullmatch(name))}:
            markers = {at: next(filter(None, match.groups())).strip() for at, match in matches.items()}
            return {at: marker for at, marker in markers.items() if head.columns[at] not in others}, True
    numeric = {}
    for at, name in enumerate(head.columns):
        # One stray word must not turn a marker into an annotation; it is reported when the column is read.
        cells = [row[at] for row in head.rows if at < len(row) and row[at]]
        is_numeric = name in known_numeric or 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) > len(cells)
        is_metadata = _METADATA.fullmatch(column_key(name)) or is_coordinate(name) or _ID.search(name)
        if name and name not in others and is_numeric and not is_metadata:
            numeric[at] = name
    masked = {at: name for at, name in numeric.items() if re.search("_cell(Ring)?(Mask)?$", name)}
    return {at: _MASK.sub("", name) for at, name in (masked or numeric).items()}, bool(masked)


def _are_no_genes(counts: Sparse, names: Array, rows: pd.DataFrame) -> Array:
    """The columns that are unlike the others: in their kind of number, their name, or how they vary."""
    step = 1 + counts.shape[0] * counts.shape[1] // JUDGED_VALUES
    table, rows, named = pd.DataFrame(counts[::step].toarray()), rows[::step], pd.Series(names)
    is_whole, is_everywhere = ~((table % 1 > 0) | (table < 0)).any(), (table > 0).all()
    is_stain, has_rows = named.str.match(STAIN), len(table) >= FEWEST_ROWS
    is_odd = pd.Series(False, table.columns)
    groupings = [np.zeros(len(rows)), *(column for _, column in rows.items() if column.nunique() <= len(rows) / 10)]
    for labels in groupings if has_rows else ():  # a patient's age is the same in all the patient's cells
        groups = table.groupby(pd.factorize(labels)[0])
        is_odd |= (groups.min() == groups.max()).all() & is_everywhere & ~is_stain
    if is_whole.mean() > 0.5 or (is_whole & ~is_everywhere).sum() >= 3:  # counts
        is_word = named.str.fullmatch(_WORDS) & ~named.str.match(CONTROL_NAME, case=False)
        is_odd |= ~is_whole | (is_word & (is_word.mean() < 0.5))
        is_steady = (table.var() < table.mean() / 4) & has_rows  # a gene varies at least as a Poisson does
        is_odd |= (is_stain | is_steady) & is_everywhere & (is_everywhere.mean() < 0.5)
        genes = table.loc[:, ~is_odd]
        is_total = genes.eq(genes.sum(axis=1) / 2, axis=0).all() & has_rows & genes.any()
        is_odd |= is_total.reindex(table.columns, fill_value=False)
    else:  # among intensities, small whole numbers are labels
        is_odd |= is_whole & table.max().between(1, 127) & has_rows
    return np.asarray(is_odd & ~is_odd.all())


def _without_incomplete_cells(counts: Sparse, draft: Draft) -> Sparse:
    """A cell that lacks a value is emptied. A marker that a whole section lacks stays NaN, for unmeasured."""
    is_gap = ~np.isfinite(counts.data)
    if not is_gap.any():
        return counts
    gaps = pd.DataFrame({"row": counts.tocoo().row[is_gap], "marker": counts.indices[is_gap]})
    codes = np.asarray(section_column(draft).codes)
    gaps["section"] = codes[gaps["row"]]
    is_whole = gaps.groupby(["section", "marker"])["row"].transform("size") == np.bincount(codes)[gaps["section"]]
    is_incomplete = np.isin(np.arange(len(codes)), gaps["row"][~(is_whole & codes.any())])
    if is_incomplete.mean() > 0.5:
        lacking = some(draft.features.index[gaps["marker"].value_counts().index])
        raise BadInputError(
            "BAD_VALUES",
            f"Most cells of {draft.source} lack a value for {lacking}. Write 0, or name such columns with --metadata.",
        )
    if is_incomplete.any():
        draft.notes.append(f"{is_incomplete.sum():,} cells lack a value for some marker. They keep their rows, empty.")
    counts.data[np.repeat(is_incomplete, np.diff(counts.indptr))] = 0
    return sparse.csr_matrix(counts)
