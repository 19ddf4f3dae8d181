"""An export's results, step by step. An edit is kept, and whatever it contradicts is left behind."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from littoral.exports.contents import column_digest, numbers_digest
from littoral.readers import ReadOptions
from littoral.restore.data import RestoredData, restore_data, restore_frame
from littoral.restore.edits import Edits
from littoral.restore.embeddings import own_embeddings
from littoral.restore.export import Export
from littoral.restore.labels import ExportedRows
from littoral.restore.spillover import restore_spilled
from littoral.store.dataset import Dataset
from littoral.store.meanings import STATES, meaning_from_json
from littoral.store.model_file import decode_model
from littoral.store.output import Amendment, Chart, Output
from littoral.store.selection import OMITTED
from littoral.store.templates import by_plain_text, with_texts


@dataclass(frozen=True)
class RestoredStep:
    origin: str
    is_edited: bool
    kind: str
    parameters: dict[str, Any]
    code_version: str
    device: str
    output: Output


def restore(export: Export, options: ReadOptions) -> list[RestoredStep]:
    with export.reading():
        data, described = restore_data(export, options), export.contents["steps"]
        dataset, has_new_columns = _with_own_columns(export, data, options != ReadOptions())
        outputs = [_output(export, at, data) if "columns" in step else Output() for at, step in enumerate(described)]
        known = [name for step in described for name in step.get("matrices", ())]
        added = own_embeddings(export, len(export.obs), data.rows, known)
        outputs[0] = replace(outputs[0], dataset=dataset, matrices=outputs[0].matrices | added)
        carried = Edits(ExportedRows(export, data.rows), described, outputs).carried(not data.is_edited)
        steps = []
        for at, (step, (output, is_edited)) in enumerate(zip(described, carried, strict=True)):
            is_edited = (is_edited and "columns" in step) or (at == 0 and (has_new_columns or bool(added)))
            lineage = step["kind"], step["parameters"], step["code_version"], step.get("device", "")
            steps.append(RestoredStep(step["id"], is_edited or step["edited"], *lineage, output))
        return steps


def _with_own_columns(export: Export, data: RestoredData, has_options: bool) -> tuple[Dataset, bool]:
    """The data's columns and any that the user added, without the results'. Also returns whether they changed."""
    obs, read, steps = export.obs.iloc[data.rows], data.dataset.rows, export.contents["steps"]
    own = [column for column in steps[0]["columns"] if not column["added"]]
    known = {*export.contents["repeats"], *(column["key"] for step in steps for column in step.get("columns", ()))}
    rows = restore_frame(obs[[column["key"] for column in own if column["key"] in obs]], own).set_axis(read.index)
    rows["section"] = read["section"]
    if "in_tissue" in rows and rows["in_tissue"].dtype != bool:
        rows["in_tissue"] = read["in_tissue"]
    changed = [c for c in own if c["name"] not in rows or column_digest(rows[c["name"]]) != c["digest"]]
    has_news = has_options or not set(obs) <= known
    if has_news or not obs.index.equals(read.index):
        rows = rows.join(read[[name for name in read if name not in known and name not in rows]])
    return replace(data.dataset, rows=rows), has_news or bool(changed)


def _output(export: Export, at: int, data: RestoredData) -> Output:
    step = export.contents["steps"][at]
    model = export.get(f"uns/littoral/model_{at}")
    output = Output(
        columns=_columns(export, step, data),
        matrices=_matrices(export, step, data),
        tables=_tables(export, step, data.dataset),
        model=None if model is None else decode_model(np.asarray(model, np.uint8).tobytes()),
        spilled=restore_spilled(export, data) if step["has_spilled"] else None,
        facts=dict(step["facts"]),
        notes=tuple(step["notes"]),
        charts=tuple(Chart(**chart) for chart in step["charts"]),
        method=str(step["method"]),
        meanings={key: meaning_from_json(each) for key, each in step["meanings"].items()},
        reads=frozenset((slot, name) for slot, name in step["reads"]),
        amendment=Amendment.from_json(step.get("amendment", {})),
    )
    return with_texts(output, by_plain_text(step["templates"]))


def _columns(export: Export, step: dict[str, Any], data: RestoredData) -> pd.DataFrame | None:
    columns = {}
    for column in (column for column in step["columns"] if column["added"] and column["key"] in export.obs):
        values = export.obs[column["key"]].iloc[data.rows].reset_index(drop=True)
        if "labels" in column:
            values = values.astype("category")
            # A subset drops the labels that it does not use, which is no change to them.
            if set(values.cat.remove_unused_categories().cat.categories) <= set(column["labels"]):
                values = values.cat.set_categories(column["labels"])
        columns[column["name"]] = values.astype(object) if column["is_text"] else values
    return pd.DataFrame(columns) if columns else None


def _matrices(export: Export, step: dict[str, Any], data: RestoredData) -> dict[str, pd.DataFrame]:
    matrices = {}
    for name, described in step["matrices"].items():
        found, exported = export.get(f"obsm/{name}"), described["labels"]
        if found is None:
            continue
        if isinstance(found, pd.DataFrame):
            # Whether states were moved or renamed is for `Edits` to tell.
            found = found[exported] if name != STATES and sorted(map(str, found)) == sorted(exported) else found
            labels = list(map(str, found))
        else:
            listed = export.get(f"uns/{name}_names")
            labels = exported if listed is None else list(map(str, listed))
        values = np.asarray(found)[data.rows]
        if values.dtype.kind not in "biuf" or values.shape[1:] != (len(labels),):
            raise ValueError(f"obsm[{name!r}] needs a column of numbers for each name in uns['{name}_names']")
        matrices[name] = pd.DataFrame(values, columns=labels, copy=False)
    return matrices


def _tables(export: Export, step: dict[str, Any], dataset: Dataset) -> dict[str, pd.DataFrame]:
    tables = {}
    for name, described in step["tables"].items():
        if not isinstance(table := export.get(f"uns/{name}"), pd.DataFrame):
            continue
        if name == OMITTED and (
            dataset.positions is None or numbers_digest(dataset.positions) != export.contents["positions"]
        ):
            continue  # its places are in the frame that was exported
        table = restore_frame(table, described["columns"])
        if described["by_gene"]:
            # Analyses read these by position.
            places = pd.Index(table.iloc[:, 0]).get_indexer(dataset.genes.index)
            if (places < 0).any():
                continue
            table = table.iloc[places]
        tables[name] = table
    return tables
