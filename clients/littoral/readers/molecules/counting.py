"""Counts from molecules: in the instrument's cells, in their nuclei, in the user's nuclei or in squares."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from littoral.errors import BadInputError
from littoral.readers import matrices
from littoral.readers.assemble import Draft, assemble, polygon_outlines
from littoral.readers.features import CONTROL_NAME, GENES, NO_GENE
from littoral.readers.files import check_limit, some
from littoral.readers.molecules.locating import Locator, polygons_of
from littoral.readers.molecules.table import NO_CELL, USUAL_QUALITY, Batch, MoleculeTable, Names
from littoral.readers.molecules.tally import Tally, in_place
from littoral.readers.options import ReadOptions
from littoral.store.dataset import SQUARES, Array, Dataset, RowSlices, Section, Unassigned
from littoral.store.pixels import pixel_affine

if TYPE_CHECKING:
    from littoral.readers.slides.nuclei import Nuclei

IN_NO_CELL = "share_in_no_cell"
PLACE_MICRONS = 50.0
AXIS_BITS = 22
LEAST_FOUND = 0.9  # of the instrument's counts


class Squares:
    """Numbers the squares of a grid through the origin, row by row."""

    def __init__(self, side: float, source: object) -> None:
        self.side, self._source = side, source

    def of(self, x: Array, y: Array) -> Array:
        column, row = (np.floor(np.divide(along, self.side, dtype=float)) for along in (x, y))
        half = 1 << (AXIS_BITS - 1)
        if len(x) and not -half <= min(column.min(), row.min()) <= max(column.max(), row.max()) < half:
            raise BadInputError(
                "BAD_COORDINATES",
                f"{self._source} has a molecule over {half:,} squares from the origin. Check its coordinates, "
                "--microns-per-unit and --bin-size.",
            )
        row *= 1 << AXIS_BITS
        row += column + (half << AXIS_BITS) + half
        return np.asarray(row.astype(np.int64))

    def indices(self, keys: Array) -> Array:
        return np.asarray(np.column_stack(np.divmod(keys, 1 << AXIS_BITS)[::-1]) - (1 << (AXIS_BITS - 1)))

    def centres(self, keys: Array) -> Array:
        return np.asarray((self.indices(keys) + 0.5) * self.side)


class Pass:
    """One pass over the table. It numbers genes and cells, and tallies the molecules that lie in no cell."""

    def __init__(self, table: MoleculeTable, cells: Dataset | None, options: ReadOptions, side: float | None) -> None:
        self.table, self.cells, self.options = table, cells, options
        self.genes = Names({} if cells is None else {name: at for at, name in enumerate(cells.genes.index)})
        ids = () if cells is None else cells.rows.index if table.cell_ids is None else table.cell_ids
        self.ids = Names(zip(ids, range(len(ids)), strict=True))
        self.rows = len(ids)
        # Numbers from `rows` to `free` mean no cell, and later ones a cell that the matrix lacks.
        self.free = max(self.ids[name] for name in NO_CELL) + 1
        self.squares = Squares(side, table.path) if side else None
        self.places, self.by_gene, self.poor = Tally(), np.zeros((0, 2), np.int64), 0
        self._is_gene = np.empty(0, bool)

    def run(self, count: Callable[[Batch, Array | None, Array | None], None], locate: Locator | None) -> None:
        """`count` gets each batch, with each molecule's cell (negative for none) and its square."""
        quality = USUAL_QUALITY if self.options.min_quality is None else self.options.min_quality
        is_nuclear = self.options.molecules == "nuclei" and not locate
        for batch in self.table.batches(self.genes, None if locate else self.ids, quality, is_nuclear):
            self.poor += batch.poor
            owners = locate(batch.x, batch.y) if locate else batch.cells
            squares = self.squares.of(batch.x, batch.y) if self.squares else None
            if owners is not None:
                is_free = owners < 0 if locate else (owners >= self.rows) & (owners < self.free)
                self._note(batch.genes, is_free, squares)
                owners = np.where(is_free, -1, owners)
            count(batch, owners, squares)

    def _note(self, genes: Array, is_free: Array, squares: Array | None) -> None:
        sums = np.bincount(2 * genes + is_free, minlength=2 * len(self.genes)).reshape(-1, 2)
        sums[: len(self.by_gene)] += self.by_gene
        self.by_gene = sums
        if squares is not None:
            self.places.add(squares, np.where(self.is_gene().take(genes), is_free, np.int8(2)))

    def is_gene(self) -> Array:
        """The matrix's genes where there is one, and otherwise whatever is not named as a control."""
        if len(self._is_gene) < len(self.genes):
            names = pa.array(list(self.genes), pa.string())
            self._is_gene = ~pc.match_substring_regex(names, f"(?i)^(?:$|{'|'.join(NO_GENE.values())})").to_numpy(False)
            if self.cells is not None:
                self._is_gene = np.arange(len(names)) < len(self.cells.genes)
        return self._is_gene

    def finish(self, tally: Tally) -> tuple[Array, RowSlices]:
        """Without a matrix to follow, genes go in order of their names."""
        order = np.argsort(list(self.genes)) if self.cells is None else None
        return tally.finish(len(self.genes), None if order is None else order.argsort())

    def features(self) -> pd.DataFrame:
        names = pd.Index(list(self.genes), dtype=object)
        kinds = np.where(self.is_gene(), GENES, np.where(names.str.match(CONTROL_NAME, case=False), "Control", "Other"))
        if self.cells is None:
            return pd.DataFrame({"kind": kinds}, names).iloc[np.argsort(list(self.genes))]
        return self.cells.genes.reindex(names).assign(kind=kinds)


def from_molecules(
    table: MoleculeTable, cells: Dataset | None, section: Section, options: ReadOptions, nuclei: "Nuclei | None" = None
) -> Dataset:
    """`cells` are the instrument's, if the table came with any. They name the genes."""
    if options.min_quality is not None and "quality" not in table.columns:
        raise BadInputError(
            "BAD_OPTION", f"{table.path} has no qv, so --min-quality has nothing to judge. Leave it out."
        )
    microns = section.microns_per_unit
    if options.bin_size and not microns:
        raise BadInputError("UNKNOWN_SCALE", f"Squares need the scale of {table.path}. Give --microns-per-unit.")
    counted = Pass(table, cells, options, (options.bin_size or PLACE_MICRONS) / microns if microns else None)
    draft = _in_squares(counted) if options.bin_size else _in_nuclei(counted, nuclei) if nuclei else _in_cells(counted)
    if not len(draft.rows):
        raise BadInputError("NO_MOLECULES", f"No molecule of {table.path} is of sufficient quality, or in a cell.")
    draft.features = counted.features()
    frame = pixel_affine(section, cells.platform) if cells and options.bin_size else None
    draft.section = replace(
        section,
        spot_diameter=options.spot_diameter or (counted.squares.side if counted.squares and options.bin_size else None),
        to_pixels=section.to_pixels if frame is None else tuple(frame.ravel().tolist()),
        unassigned=_unassigned(counted, draft, in_cells=not nuclei),
    )
    draft.set_aside |= {"molecules of low quality": counted.poor} if counted.poor else {}
    if cells is not None:
        draft.notes += [note for note in cells.notes if not note.startswith("Counts are from")]
    shown = {name: getattr(options, name) for name in ("skip_images", "image", "image_scale") if not options.alignment}
    return assemble(draft, ReadOptions(values="counts", **shown))


def _draft(counted: Pass, platform: str, counts: RowSlices, rows: pd.DataFrame, where: str) -> Draft:
    path = counted.table.path
    return Draft(path, platform, counts, rows, pd.DataFrame(), origin=f"the molecules of {path.name}, {where}")


def _in_squares(counted: Pass) -> Draft:
    tally, grid = Tally(), counted.squares
    assert grid
    counted.run(lambda batch, _, squares: tally.add(np.asarray(squares), batch.genes), None)
    keys, counts = counted.finish(tally)
    check_limit("rows", len(keys), counted.table.path)
    rows = pd.DataFrame(index=[f"square_{x}_{y}" for x, y in grid.indices(keys).tolist()])
    draft = _draft(counted, SQUARES, counts, rows, f"in squares of {counted.options.bin_size:g} µm")
    draft.positions = grid.centres(keys)
    return draft


def _in_nuclei(counted: Pass, nuclei: "Nuclei") -> Draft:
    shapes, tally = nuclei.outlines(), Tally()

    def count(batch: Batch, owners: Array | None, _: object) -> None:
        assert owners is not None
        tally.add(owners[owners >= 0], batch.genes[owners >= 0])

    counted.run(count, Locator(shapes))
    rows, counts = counted.finish(tally)
    if not len(rows):
        raise BadInputError(
            "BAD_NUCLEI", f"No molecule of {counted.table.path} lies in a nucleus. Check that both are of one section."
        )
    platform = counted.cells.platform if counted.cells else "table"
    where = f"in the nuclei that were {nuclei.origin}"
    draft = _draft(counted, platform, in_place(rows, counts, len(shapes)), pd.DataFrame(index=nuclei.ids), where)
    draft.positions, draft.boundaries = nuclei.centres, polygon_outlines(np.arange(len(shapes)), shapes, len(shapes))
    return draft


def _in_cells(counted: Pass) -> Draft:
    table, cells, is_nuclear = counted.table, counted.cells, counted.options.molecules == "nuclei"
    outlines = cells.boundaries if cells and "cell" not in table.columns else None
    if is_nuclear and not {"nuclear", "cell"} <= set(table.columns):
        raise BadInputError(
            "NO_NUCLEI",
            f"{table.path} does not say which molecules lie in a cell's nucleus. Give the nuclei's outlines with "
            "--nuclei FILE, or find them in the nuclear stain with --nuclei image.",
        )
    if "cell" not in table.columns and outlines is None:
        raise BadInputError(
            "NO_CELLS",
            f"{table.path} names no cell for a molecule, and no outlines were read. Give the instrument's whole "
            "folder without --skip-images, or count in squares with --bin-size.",
        )
    tally = Tally()
    sums: list[Array] = [np.zeros((0, 3))]

    def count(batch: Batch, owners: Array | None, _: object) -> None:
        assert owners is not None
        is_held = (owners >= 0) & (owners < counted.rows) if cells else owners >= 0
        if cells is None:  # a cell is then at the mean of its molecules
            bins = owners.astype(np.intp) + 1
            new: Array = np.column_stack(
                [np.bincount(bins, each, len(counted.ids) + 1)[1:] for each in (batch.x, batch.y, None)]
            )
            new[: len(sums[0])] += sums[0]
            sums[0] = new
        kept = np.flatnonzero(is_held & batch.is_nuclear if batch.is_nuclear is not None else is_held)
        tally.add(owners.take(kept), batch.genes.take(kept))

    counted.run(count, Locator(polygons_of(outlines)) if outlines else None)
    rows, counts = counted.finish(tally)
    where = "within the cells' outlines" if outlines else "in each cell's nucleus" if is_nuclear else "by their cells"
    if cells is None:
        placed = np.flatnonzero(sums[0][:, 2])
        counts, ids = in_place(np.searchsorted(placed, rows), counts, len(placed)), pd.Index(list(counted.ids))[placed]
        draft = _draft(counted, "table", counts, pd.DataFrame(index=ids), where)
        draft.positions = sums[0][placed, :2] / sums[0][placed, 2:]
        return draft
    if not len(rows):
        named = f" It names cells such as {some(list(counted.ids)[counted.free :])}." * (
            len(counted.ids) > counted.free
        )
        raise BadInputError(
            "MISMATCHED_FILES",
            f"No molecule of {table.path} counts for one of the matrix's cells ({some(cells.rows.index)}).{named} "
            "Use the files of one run, and check --min-quality.",
        )
    draft = _draft(counted, cells.platform, in_place(rows, counts, counted.rows), cells.rows, where)
    draft.positions, draft.boundaries = cells.positions, cells.boundaries
    if not is_nuclear:
        draft.notes.append(_agreement(draft.counts, cells.counts))
    return draft


def _agreement(rebuilt: RowSlices, stated: RowSlices) -> str:
    more = fewer = total = 0.0
    for own, other in zip(matrices.blocks(rebuilt), matrices.blocks(stated), strict=True):
        change = (own[:, : other.shape[1]] - other).data
        more, fewer = more + change[change > 0].sum(dtype=float), fewer - change[change < 0].sum(dtype=float)
        total += other.data.sum(dtype=float)
    if not more and not fewer:
        return "They equal the instrument's matrix."
    return f"Beside the instrument's matrix of {total:,.0f}, they have {more:,.0f} more and lack {fewer:,.0f}."


def _unassigned(counted: Pass, draft: Draft, in_cells: bool) -> Unassigned | None:
    """Also gives each row the share around it. Controls are left out."""
    if not len(counted.by_gene) or not in_cells:
        return None
    is_gene, names = counted.is_gene(), np.array(list(counted.genes), object)
    genes = _shares(pd.DataFrame({"gene": names[is_gene]}), counted.by_gene[is_gene])
    places, doubt = pd.DataFrame(), ""
    if counted.squares and draft.positions is not None:
        keys, sums = counted.places.finish(3)
        places = _shares(pd.DataFrame(counted.squares.centres(keys), columns=["x", "y"]), sums[:].toarray()[:, :2])
        is_placed = np.isfinite(draft.positions).all(axis=1)
        around = places["share"].set_axis(keys).reindex(counted.squares.of(*np.nan_to_num(draft.positions).T))
        draft.rows = draft.rows.assign(**{IN_NO_CELL: np.where(is_placed, around, np.nan).astype(np.float32)})
    free, total = genes["unassigned"].sum(), genes["molecules"].sum()
    draft.notes.append(f"{free / max(total, 1):.1%} of the {total:,} molecules of genes lie in no cell.")
    if counted.cells is not None and (counted.options.min_quality or 0) <= USUAL_QUALITY:
        stated = sum(block.data.sum(dtype=float) for block in matrices.blocks(counted.cells.counts))
        if total - free < LEAST_FOUND * stated:
            doubt = f"{counted.table.path.name} has only {(total - free) / stated:.0%} of the cells' counts"
            draft.notes.append(f"Warning: {doubt}. It may be truncated or a sample of the run's.")
    return Unassigned(genes, places[:0] if counted.options.bin_size else places, doubt)


def _shares(table: pd.DataFrame, sums: Array) -> pd.DataFrame:
    """`sums` are the molecules in a cell, and those in none."""
    sums = sums.astype(np.int64)
    table = table.assign(molecules=sums.sum(axis=1), unassigned=sums[:, 1])
    return table.assign(share=table["unassigned"] / table["molecules"])
