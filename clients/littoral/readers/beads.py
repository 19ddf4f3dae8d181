"""Bead arrays: Slide-seq, Curio Seeker and Stereo-seq."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from littoral.errors import BadInputError
from littoral.readers import tenx
from littoral.readers.assemble import Draft, assemble, coordinates, join
from littoral.readers.files import Bundle, check_limit, reading
from littoral.readers.large_text import Head, read_body, read_columns, read_head, read_matrix
from littoral.readers.options import FOR_EVERY_LAYOUT, ReadOptions
from littoral.readers.tables import find_column
from littoral.store.dataset import Array, Dataset, Section

SLIDESEQ = ("MappedDGEForR.csv", "digital_expression.txt")
CURIO = ("MoleculesPerMatchedBead.mtx",)
_LOCATIONS = ("BeadLocationsForR.csv", "MatchedBeadLocation.csv", "bead_locations.csv", "locations.csv")
_GEM_COUNTS = ("MIDCount", "MIDCounts", "UMICount", "UMICounts")
_GEM_CELLS = ("CellID", "label")
DEFAULT_BIN = 50
# The beads' pitch in nm, by the start of the chip's serial number, as in STOmics' geftools. The longest match counts.
_PITCHES = {
    500: "SS2 FP2 A B C D Y",
    600: "SS1 FP1",
    700: "DP40 E1 G1",
    715: "DP84 SS84 F3 K2 P1 S2 U V W X",
    800: "F1 V1",
    850: "DP8",
    900: "CL1 N1 S1",
}
_SERIAL = re.compile(r"(?<![A-Za-z\d])(?:[A-Z]{2}\d{8,}[A-Z]*|[A-DY]\d{5}[A-Z]\d)")


def read_slideseq(bundle: Bundle, options: ReadOptions) -> Dataset:
    path = bundle.need("the count matrix", *SLIDESEQ, *CURIO)
    options.refuse_all_but(path, *FOR_EVERY_LAYOUT)  # before minutes of reading
    if ".mtx" in path.suffixes:
        draft = tenx.read_market(path, bundle, "slideseq")
    else:
        labels, beads, by_gene = read_matrix(path, read_head(path), 1)
        genes = pd.DataFrame(index=labels.iloc[:, 0].tolist())
        draft = Draft(path, "slideseq", by_gene.T.tocsr(), pd.DataFrame(index=beads), genes, origin=path.name)
    listed = bundle.need("the beads' positions", *_LOCATIONS)
    table = read_columns(listed)
    if table.shape[1] < 3:
        raise BadInputError("MISSING_COLUMN", f"{listed} needs the columns barcodes, xcoord and ycoord.")
    named = [find_column(table.columns, names) for names in (("barcodes", "barcode"), ("xcoord", "x"), ("ycoord", "y"))]
    barcode, *axes = named if None not in named else [table.columns[0], *table.columns[-2:]]
    table = table.set_index(table[barcode].astype(str).str.strip())
    draft.positions = coordinates(join(draft.rows.index, table, path, listed), axes, listed)
    draft.section = Section(bundle.name)
    return assemble(draft, options)


def is_gem(head: Head) -> bool:
    return all(find_column(head.outer_columns, names) for names in (["geneID", "geneName"], ["x"], ["y"], _GEM_COUNTS))


def read_gem(path: Path, options: ReadOptions) -> Dataset:
    """A GEM file has a line for each gene on each bead. They are summed into square bins, or into its cells."""
    head = read_head(path)
    if not is_gem(head):
        raise BadInputError("MISSING_COLUMN", f"{path} needs the columns geneID, x, y and MIDCount.")
    options = options.without("segmented") if find_column(head.columns, _GEM_CELLS) else options
    options.refuse_all_but(path, *FOR_EVERY_LAYOUT, "bin_size")
    if (options.bin_size or 0) % 1:
        raise BadInputError("BAD_OPTION", "For Stereo-seq, --bin-size is a whole number of beads.")
    stated = dict(row[0].lstrip("# ").split("=", 1) for row in head.above if "=" in row[0])
    with reading(path, "a Stereo-seq GEM file"):
        features, columns = _gem_columns(path, head)
        offset = np.array([float(stated.get(f"Offset{axis}", 0)) for axis in "XY"])
        binned = int(stated["BinSize"]) if stated.get("BinSize", "").isdigit() else 1
    notes: list[str] = []
    aside, diameter = {}, None
    microns = _bead_microns(stated, path)
    if not (microns or options.microns_per_unit):
        notes.append("The file names no known chip, so the scale is unknown. Most have --microns-per-unit 0.5.")
    if "cell" in columns and not options.bin_size:
        is_inside = columns["cell"] > 0
        aside = {} if is_inside.all() else {"lines outside every cell": int((~is_inside).sum())}
        columns = {name: column[is_inside] for name, column in columns.items()}
        rows, cells = pd.factorize(columns["cell"], sort=True)
        ids = [str(cell) for cell in cells]
        positions = np.column_stack([np.bincount(rows, columns[axis]) / np.bincount(rows) for axis in "xy"])
    else:
        rows, positions, diameter = _bins(columns, binned, int(options.bin_size or 0), notes, path)
        ids = [f"{x}_{y}" for x, y in positions.tolist()]
        positions = positions + diameter / 2
    counts = sparse.csr_matrix(
        (columns["count"].astype(np.float32), (rows, columns["gene"])), shape=(len(ids), len(features))
    )
    section = Section(path.name.split(".")[0], microns, diameter)
    draft = Draft(path, "stereoseq", counts, pd.DataFrame(index=ids), features, positions + offset, section)
    draft.notes, draft.set_aside, draft.origin = notes, aside, path.name
    return assemble(draft, options.without("bin_size"))


def _bead_microns(stated: dict[str, str], path: Path) -> float | None:
    named = (chip.strip() for key, chip in stated.items() if "chip" in key.lower() and chip.strip())
    chip = next(named, None) or next(iter(_SERIAL.findall(path.name)), "")
    pitches = {start: pitch for pitch, starts in _PITCHES.items() for start in starts.split()}
    starts = [start for start in pitches if re.match(start + r"\d" * (len(start) == 1), chip)]
    return pitches[max(starts, key=len)] / 1000 if starts else None


def _gem_columns(path: Path, head: Head) -> tuple[pd.DataFrame, dict[str, Array]]:
    names = {"x": ["x"], "y": ["y"], "count": _GEM_COUNTS, "cell": _GEM_CELLS}
    numbers = {role: column for role, each in names.items() if (column := find_column(head.columns, each))}
    texts = [column for name in ("geneID", "geneName") if (column := find_column(head.columns, [name]))]
    parts: dict[str, list[Any]] = {role: [] for role in (*texts, *numbers)}
    total = 0
    for rows in read_body(path, head, is_untouched=True):
        check_limit("values held in memory", total := total + len(rows.starts), path)
        for role, chunks in parts.items():
            cells = rows.texts(rows.starts + head.columns.index(numbers.get(role, role)))
            chunks.append(cells.cast("int32").to_numpy() if role in numbers else cells.dictionary_encode())
    ids, *symbols = (pa.chunked_array(parts.pop(name)).combine_chunks() for name in texts)
    genes, line_of = ids.indices.to_numpy(), np.empty(len(ids.dictionary), np.int64)
    line_of[genes] = np.arange(len(genes))
    named = [each.take(line_of).to_pylist() for each in symbols] or [ids.dictionary.to_pylist()]
    features = pd.DataFrame({"gene_id": ids.dictionary.to_pylist()} if symbols else {}, named[0])
    return features, {"gene": genes} | {role: np.concatenate(parts.pop(role)) for role in numbers}


def _bins(columns: dict[str, Array], stated: int, asked: int, notes: list[str], path: Path) -> tuple[Array, Array, int]:
    """Each line's bin, the bins' corners in beads, and their side."""
    x, y = columns["x"], columns["y"]
    probes = slice(None, None, 1 + len(x) // 10_000)
    step = int(np.gcd(np.gcd.reduce(x[probes] - x[0]), np.gcd.reduce(y[probes] - y[0]))) or 1
    present = stated if stated > 1 or len(x) < 100 else step
    if present > 1 and step % present:  # some tools number the bins instead of giving their corners
        x, y = x * present, y * present
    side = asked or (present if present > 1 else DEFAULT_BIN)
    if side % present:
        raise BadInputError("NO_SUCH_BIN", f"{path} is already in bins of {present}; --bin-size must be a multiple.")
    notes.append(f"Bins are {side} beads wide; choose another size with --bin-size.")
    lowest = int(y.min()) // side
    height = int(y.max()) // side - lowest + 1
    rows, keys = pd.factorize((x // side).astype(np.int64) * height + (y // side - lowest), sort=True)
    return rows.astype(np.int32), np.column_stack([keys // height, keys % height + lowest]) * side, side
