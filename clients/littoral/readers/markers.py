"""Marker lists and gene sets in every usual form, as rows of state and gene."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from littoral.errors import BadInputError
from littoral.readers.delimited import read_text
from littoral.readers.files import check_limit, existing, extension, is_r_file, reading, some
from littoral.readers.marker_columns import GENES, WORD, split_genes
from littoral.readers.marker_tables import TOP_GENES, MarkerReader, Pairs
from littoral.readers.options import MarkerTable
from littoral.readers.tables import Grid, cell_text, column_key, find_column, frame_grid, padded, read_grids, tidy

BUILT_IN = Path(__file__).parent.parent / "marker_sets"
CATALOGUE_STATES = 20  # a table with more was not written for these data


def read_markers(given: Any, genes: Iterable[str] = ()) -> pd.DataFrame:
    asked = given if isinstance(given, MarkerTable) else MarkerTable(given)
    source = _locate(asked.source) if isinstance(asked.source, str | os.PathLike) else asked.source
    reader = MarkerReader(asked, genes, source if isinstance(source, Path) else "The marker list")
    with reading(reader.source, "a list of markers"):
        pairs = _read(source, reader)
    check_limit("states or gene sets", len(pairs), reader.source)
    lists: dict[str, list[str]] = {}
    for state, cells in pairs:
        # Gating lists write CD4+ and CD8-, and the second is no marker.
        names = [name.rstrip("+") for cell in cells for name in split_genes(cell) if not name.endswith(("-", "−"))]
        if state in lists or not state:
            problem = f"names the state {state!r} twice" if state else f"has genes without a state ({some(names)})"
            raise reader.refusal(f"{problem}. Give each list its own name")
        lists[state] = list(dict.fromkeys(filter(None, names)))
    if (
        len(lists) > 1
        and len(shared := {frozenset(names) for names in lists.values()}) == 1
        and len(*shared) > TOP_GENES
    ):
        lists = {state: names[:TOP_GENES] for state, names in lists.items()}  # scanpy ranks every gene for each
        reader.notes.append(f"Every state lists the same genes, so each keeps its first {TOP_GENES}.")
    if (empty := [state for state, names in lists.items() if not names]) or not lists:
        what = f"no genes for {some(empty)}" if empty else "no genes"
        raise reader.refusal(f"lists {what}. Give each state a column of marker genes, or remove it")
    unmeasured = [state for state, names in lists.items() if reader.measured.isdisjoint(map(column_key, names))]
    if reader.is_catalogue and len(lists) > CATALOGUE_STATES and 0 < len(unmeasured) < len(lists) / 2:
        reader.notes.append(f"Left out {len(unmeasured)} states with no marker in the data ({some(unmeasured)}).")
        lists = {state: names for state, names in lists.items() if state not in unmeasured}
    table = pd.DataFrame([(state, gene) for state, names in lists.items() for gene in names], columns=["state", "gene"])
    if reader.lineages:
        table["lineage"] = [reader.lineages.get(state, "") for state in table["state"]]
    table.attrs["notes"] = list(dict.fromkeys(reader.notes))
    return table


def _locate(source: str | os.PathLike[str]) -> Path:
    built_in = {path.stem: path for path in sorted(BUILT_IN.glob("*.csv"))}
    if isinstance(source, str) and re.fullmatch(r"\w+", source) and not Path(source).is_file():
        if source in built_in:
            return built_in[source]
        raise BadInputError("MISSING_FILE", f"{source} is neither a file nor a built-in set ({', '.join(built_in)}).")
    return existing(source)


def _read(source: Any, reader: MarkerReader) -> Pairs:
    if isinstance(source, Path) and extension(source) == ".json":
        source = json.load(read_text(source))
        source = pd.DataFrame(source) if isinstance(source, list) else dict(source)
    if is_r_file(source):
        source = _r_markers(source, reader)
    if isinstance(source, Mapping) and source and all(isinstance(each, pd.DataFrame) for each in source.values()):
        return [pair for state, table in source.items() for pair in reader.read(frame_grid(table), str(state))]
    if isinstance(source, pd.DataFrame):
        return reader.read(frame_grid(source))
    if isinstance(source, Path) and extension(source) != ".gmt":
        grids = read_grids(source)
        return _from_sheets(grids, reader) if len(grids) > 1 else reader.read(next(iter(grids.values()), []))
    if reader.asked != MarkerTable(reader.asked.source):
        raise reader.refusal("is no table, so it has no columns or tissues to choose from")
    if isinstance(source, Path):
        return [(row[0], row[2:]) for row in tidy(line.split("\t") for line in read_text(source) if line[0] != "#")]
    if not isinstance(source, Mapping):
        raise BadInputError("BAD_MARKERS", "Markers must be a file, a DataFrame, or a dict of each state's genes.")
    return [(str(state).strip(), _listed(genes, state, reader)) for state, genes in source.items()]


def _r_markers(path: Path, reader: MarkerReader) -> Any:
    """A data frame, or a named list with each state's genes or its test. A workspace may hold other things too."""
    from littoral.readers.r_files import PARSE_ERRORS, Value, read_objects

    def genes_of(value: Value) -> Any:
        if value.is_table:
            return value.table()
        cells, names = value.column(), value.slot("names").array()
        return dict(zip(names, cells, strict=True)) if len(names) and cells.dtype.kind == "f" else list(cells)

    def is_markers(value: Value) -> bool:
        return value.is_table or bool(
            value.slot("names")
            and value.entries()
            and not any(each.entries() and not each.is_table for each in value.entries())
        )

    with reading(path, "an R object", *PARSE_ERRORS):
        objects = read_objects(path)
        found = {name: value for name, value in objects.items() if is_markers(value)}
        if len(found) != 1:
            problem = f"could have its markers in {some(found)}" if found else "holds no named list and no data frame"
            raise reader.refusal(f"{problem}. Save one list of each state's genes, named by state, with saveRDS")
        (value,) = found.values()
        if value.is_table:
            return value.table()
        names = value.slot("names").array()
        if not all(names) or len(set(names)) < len(names):
            raise reader.refusal("has a list whose names repeat or are missing. Give each state its own name")
        return {name: genes_of(each) for name, each in value.named().items()}


def _listed(genes: Any, state: object, reader: MarkerReader) -> list[str]:
    if isinstance(genes, Mapping):  # MSigDB's form, weights by gene, or pandas' form
        if (key := find_column(genes, ("geneSymbols", *GENES))) is not None:
            genes = genes[key]
        elif all(isinstance(weight, int | float) for weight in genes.values()):
            genes = [gene for gene, weight in genes.items() if weight > 0]
        else:
            genes = genes.values()
    genes = [genes] if isinstance(genes, str) or not isinstance(genes, Iterable) else genes
    listed = sorted(genes) if isinstance(genes, set | frozenset) else list(genes)
    if any(isinstance(gene, list | dict) for gene in listed):
        raise reader.refusal(f"nests lists under {state!r}. Give each state one list of genes")
    return list(map(cell_text, listed))


def _from_sheets(grids: dict[str, Grid], reader: MarkerReader) -> Pairs:
    """A sheet for each state, or one sheet of markers among sheets of remarks."""
    has_genes = {
        name: grid
        for name, grid in grids.items()
        if any(reader.likeness(column) >= 2 * WORD for column in zip(*padded(grid[-200:]), strict=True))
    }
    sheets = {name: reader.read([row for row in grid if row != [name]], name) for name, grid in has_genes.items()}
    if len(sheets) != 1 and (not sheets or any(len(pairs) > 1 for pairs in sheets.values())):
        raise reader.refusal(f"has the sheets {some(grids)}. Keep one sheet of markers, or one sheet for each state")
    return [pair for pairs in sheets.values() for pair in pairs]
