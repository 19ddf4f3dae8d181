"""An export's results, step by step. An edit is kept, and whatever it contradicts is left behind."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from littoral.exports.contents import column_digest, numbers_digest
from littoral.readers import ReadOptions
from littoral.restore.data import RestoredData, restore_data, restore_frame
from littoral.restore.embeddings import own_embeddings
from littoral.restore.export import Export
from littoral.store.dataset import Dataset
from littoral.store.meanings import meaning_from_json
from littoral.store.model_file import decode_model
from littoral.store.output import Amendment, Chart, Output
from littoral.store.selection import OMITTED
from littoral.store.supersession import Name
from littoral.store.templates import by_plain_text, with_texts

EDITED = (
    "The export of this result was edited or subset. Its values for each spot or cell are the edited ones, but its "
    "tables and model were computed before the edit."
)


@dataclass(frozen=True)
class RestoredStep:
    origin: str
    is_edited: bool
    kind: str
    parameters: dict[str, Any]
    code_version: str
    device: str
    output: Output


@dataclass
class _Edits:
    """Gathered along the chain."""

    names: set[Name] = field(default_factory=set)
    lost_labels: dict[Name, set[str]] = field(default_factory=dict)


def restore(export: Export, options: ReadOptions) -> list[RestoredStep]:
    with export.reading():
        data, edits, steps = restore_data(export, options), _Edits(), []
        dataset, has_new_columns = _with_own_columns(export, data, edits, options != ReadOptions())
        for at, step in enumerate(export.contents["steps"]):
            output, is_edited = _output(export, at, data, edits) if "columns" in step else (Output(), False)
            if at == 0:
                known = [name for each in export.contents["steps"] for name in each.get("matrices", ())]
                added = own_embeddings(export, len(export.obs), data.rows, known)
                output = replace(output, dataset=dataset, matrices=output.matrices | added)
                is_edited = is_edited or has_new_columns or bool(added)
            lineage = step["kind"], step["parameters"], step["code_version"], step.get("device", "")
            steps.append(RestoredStep(step["id"], is_edited or step["edited"], *lineage, output))
        return steps


def _with_own_columns(export: Export, data: RestoredData, edits: _Edits, has_options: bool) -> tuple[Dataset, bool]:
    """The data's columns and any that the user added, without the results'. Also returns whether they changed."""
    obs, read, steps = export.obs.iloc[data.rows], data.dataset.rows, export.contents["steps"]
    own = [column for column in steps[0]["columns"] if not column["added"]]
    known = {*export.contents["repeats"], *(column["key"] for step in steps for column in step.get("columns", ()))}
    rows = restore_frame(obs[[column["key"] for column in own if column["key"] in obs]], own).set_axis(read.index)
    rows["section"] = read["section"]
    if "in_tissue" in rows and rows["in_tissue"].dtype != bool:
        rows["in_tissue"] = read["in_tissue"]
    changed = [c for c in own if c["name"] not in rows or column_digest(rows[c["name"]]) != c["digest"]]
    edits.names |= {("column", column["name"]) for column in changed}
    has_news = has_options or not set(obs) <= known
    if has_news or not obs.index.equals(read.index):
        rows = rows.join(read[[name for name in read if name not in known and name not in rows]])
    return replace(data.dataset, rows=rows), has_news or bool(changed)


def _output(export: Export, at: int, data: RestoredData, edits: _Edits) -> tuple[Output, bool]:
    step = export.contents["steps"][at]
    reads: frozenset[Name] = frozenset((slot, name) for slot, name in step["reads"])
    before = len(edits.names)
    columns = _columns(export, step, data, edits)
    matrices = _matrices(export, step, data, edits)
    model = export.get(f"uns/littoral/model_{at}")
    output = Output(
        columns=columns,
        matrices=matrices,
        model=None if model is None else decode_model(np.asarray(model, np.uint8).tobytes()),
        facts=dict(step["facts"]),
        notes=tuple(step["notes"]),
        charts=tuple(Chart(**chart) for chart in step["charts"]),
        method=str(step["method"]),
        meanings={key: meaning_from_json(each) for key, each in step["meanings"].items()},
        reads=reads,
        reads_are_known=bool(step["reads_are_known"]),
        amendment=Amendment.from_json(step.get("amendment", {})),
    )
    output = with_texts(output, by_plain_text(step["templates"]))
    own: set[Name] = {*output.names, *(("column", column["name"]) for column in step["columns"])}
    lost = {label for name in own | reads for label in edits.lost_labels.get(name, ())}
    output = replace(output, tables=_tables(export, step, data.dataset, lost))
    if not (data.is_edited or len(edits.names) > before or reads & edits.names):
        return output, False
    edits.names |= output.names
    charts = tuple(chart for chart in output.charts if chart.source not in step["tables"])
    notes = tuple(dict.fromkeys([*output.notes, EDITED])) if output.names else output.notes
    return replace(output, facts={}, charts=charts, notes=notes), True


def _columns(export: Export, step: dict[str, Any], data: RestoredData, edits: _Edits) -> pd.DataFrame | None:
    columns = {}
    for column in (column for column in step["columns"] if column["added"]):
        name: Name = ("column", column["name"])
        if column["key"] not in export.obs:
            edits.names.add(name)
            continue
        values = export.obs[column["key"]].iloc[data.rows].reset_index(drop=True)
        is_edited = column_digest(values) != column["digest"]
        if "labels" in column:
            values, labels = values.astype("category"), column["labels"]
            used = set(values.cat.remove_unused_categories().cat.categories)
            if used <= set(labels) and edits.lost_labels.get(("column", name[1].rpartition("_level_")[0])):
                edits.names.add(name)  # a level of zones goes with the names that it was nested in
                continue
            # A subset drops the labels that it does not use, which is no change to them.
            is_relabelled = not used <= set(labels) or len(values) == export.contents["rows"]
            if is_edited and is_relabelled:
                edits.lost_labels[name] = set(map(str, set(labels) - used))
            if used <= set(labels):
                values = values.cat.set_categories(labels)
        if is_edited:
            edits.names.add(name)
        columns[column["name"]] = values.astype(object) if column["is_text"] else values
    return pd.DataFrame(columns) if columns else None


def _matrices(export: Export, step: dict[str, Any], data: RestoredData, edits: _Edits) -> dict[str, pd.DataFrame]:
    matrices = {}
    for name, described in step["matrices"].items():
        found, exported = export.get(f"obsm/{name}"), described["labels"]
        if found is None:
            edits.names.add(("matrix", name))
            continue
        if isinstance(found, pd.DataFrame):
            found = found[exported] if sorted(map(str, found)) == sorted(exported) else found
            labels = list(map(str, found))
        else:
            listed = export.get(f"uns/{name}_names")
            labels = exported if listed is None else list(map(str, listed))
        values = np.asarray(found)[data.rows]
        if values.dtype.kind not in "biuf" or values.shape[1:] != (len(labels),):
            raise ValueError(f"obsm[{name!r}] needs a column of numbers for each name in uns['{name}_names']")
        if labels != exported:
            edits.lost_labels["matrix", name] = set(exported)
        if labels != exported or numbers_digest(values) != described["digest"]:
            edits.names.add(("matrix", name))
        matrices[name] = pd.DataFrame(values, columns=labels, copy=False)
    return matrices


def _tables(export: Export, step: dict[str, Any], dataset: Dataset, lost_labels: set[str]) -> dict[str, pd.DataFrame]:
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
        if not (lost_labels and _mentions(table, lost_labels)):
            tables[name] = table
    return tables


def _mentions(table: pd.DataFrame, labels: set[str]) -> bool:
    cells = (values.isin(labels).any() for _, values in table.items() if values.dtype.kind == "O")
    return not labels.isdisjoint(table.columns) or any(cells)
