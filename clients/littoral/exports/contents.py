"""What makes an AnnData a whole result: which step each of its parts came from, and what has no usual slot.

`littoral.restore` reads it back. The digests tell what has been edited since.
"""

import hashlib
import json
import zlib
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd

from littoral.exports.names import storable
from littoral.store.dataset import Sparse
from littoral.store.meanings import STATES
from littoral.store.output import Amendment
from littoral.store.upgrade import FORMAT_VERSION
from littoral.store.view import Step, View

PATCHES, OUTLINES, CODES = "histology_patches", "outline_range", "exported_labels"
MOST_CODED = 10_000


class CountsChecksum:
    """The same for any division of the rows into blocks."""

    def __init__(self, blocks: Iterable[Sparse] = ()) -> None:
        self.sums = [0, 0, 0]
        for block in blocks:
            self.add(block)

    def add(self, block: Sparse) -> None:
        parts = ((block.data, np.float32), (block.indices, np.int32), (np.diff(block.indptr), np.int32))
        for at, (values, dtype) in enumerate(parts):
            self.sums[at] = zlib.crc32(np.ascontiguousarray(values, dtype).data, self.sums[at])


def names_digest(names: Any) -> str:
    return hashlib.sha256("\0".join(map(str, np.asarray(names, object))).encode(errors="replace")).hexdigest()[:16]


def numbers_digest(values: Any) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()[:16]


def column_digest(values: pd.Series) -> str:
    """The same for text as for categories, since AnnData turns one into the other."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        return numbers_digest(values.to_numpy())
    codes, labels = pd.factorize(values)
    return numbers_digest(codes.astype(np.int64)) + names_digest(labels)


def add_contents(adata: ad.AnnData, view: View, counts: CountsChecksum) -> None:
    dataset, own = view.dataset, adata.uns["littoral"]
    if dataset.patches is not None:
        adata.obsm[PATCHES] = np.asarray(dataset.patches).reshape(adata.n_obs, -1)
    if dataset.boundaries is not None:
        offsets = np.asarray(dataset.boundaries.offsets)
        adata.obsm[OUTLINES] = np.column_stack([offsets[:-1], offsets[1:]])
        own["outlines"] = np.asarray(dataset.boundaries.vertices)

    for at, section in enumerate(dataset.sections):
        own |= {f"stain_{at}_{number}": np.asarray(stain.jpeg) for number, stain in enumerate(section.stains)}

    keys = dict(zip(view.column_names, adata.obs, strict=False))
    current = {step.id: step for step in view.steps}
    steps = []
    for at, step in enumerate(view.history):
        steps.append(_lineage_of(step))
        if step.id in current:
            steps[-1] |= _outputs_of(current[step.id], adata, keys)
            if edited := view.amended_by(step):
                steps[-1]["amendment"] = Amendment(keeps_facts=True, edited=edited).to_json()
            if step.stored.has_model:
                own[f"model_{at}"] = np.frombuffer(current[step.id].stored.model_file(), np.uint8).copy()

    described = view.steps[0].stored.contents
    libraries = storable(section.name for section in dataset.sections)
    rows_of = view.ids.groupby(view.section_codes)
    sections = [
        section | {"library": libraries[at], "ids": names_digest(rows_of.get(at, []))}
        for at, section in enumerate(described["dataset"]["sections"])
    ]
    contents = {
        "version": FORMAT_VERSION,
        "rows": adata.n_obs,
        "ids": names_digest(view.ids),
        "genes": names_digest(view.genes),
        "counts": counts.sums,
        "positions": None if dataset.positions is None else numbers_digest(dataset.positions),
        "patch_shape": None if dataset.patches is None else dataset.patches.shape[1:],
        "dataset": described["dataset"] | {"sections": sections},
        "var": _with_keys(described["var"], adata.var),
        # Columns that only repeat another part, for scanpy's sake.
        "repeats": list(adata.obs.columns[len(keys) :]),
        "coded": _add_codes(adata, view, keys),
        "steps": steps,
    }
    own["contents"] = json.dumps(contents)


def _add_codes(adata: ad.AnnData, view: View, keys: dict[str, str]) -> list[dict[str, Any]]:
    """Each row's place, and its label in each labelling that an output depends on.

    They follow the rows through scanpy, and so tell a renamed label from a corrected row, even in a subset.
    """
    used = {name for step in view.steps for slot, name in step.stored.reads if slot == "column"}
    used |= {name for step in view.steps for meaning in step.stored.meanings.values() for name in meaning.labellings}
    labellings = {name: adata.obs[key].array for name, key in keys.items() if name in used}
    if STATES in view.matrix_names:
        leading = np.asarray(adata.obsm[STATES]).argmax(axis=1)
        labellings[STATES] = pd.Categorical.from_codes(leading, view.matrix_names[STATES].contents["matrices"][STATES])
    coded = {
        name: each
        for name, each in labellings.items()
        if isinstance(each, pd.Categorical) and len(each.categories) <= MOST_CODED
    }
    if coded:
        places = np.arange(adata.n_obs, dtype=np.int32)
        adata.obsm[CODES] = np.column_stack([places, *(each.codes for each in coded.values())])
    return [
        {"name": name, "labels": each.categories.tolist(), "rows": each.value_counts().tolist()}
        for name, each in coded.items()
    ]


def _lineage_of(step: Step) -> dict[str, Any]:
    facts = {"kind": step.kind, "parameters": step.parameters, "code_version": step.code_version, "device": step.device}
    return {"id": step.origin, "edited": bool(step.edited_from), **facts}


def _with_keys(columns: list[dict[str, Any]], frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [column | {"key": key} for column, key in zip(columns, frame, strict=True)]


def _outputs_of(step: Step, adata: ad.AnnData, keys: dict[str, str]) -> dict[str, Any]:
    stored, columns, tables = step.stored, [], {}
    for column in stored.contents["obs"]:
        if (name := column["name"]) in stored.column_names:
            values, is_added = adata.obs[keys[name]], name in stored.added_columns
            columns.append(column | {"key": keys[name], "added": is_added, "digest": column_digest(values)})
            if is_added and isinstance(values.dtype, pd.CategoricalDtype):
                columns[-1]["labels"] = values.cat.categories.tolist()
    for name in stored.table_names:
        table = adata.uns[name]
        is_by_gene = len(table) == adata.n_vars and list(table.iloc[:, 0]) == list(adata.var_names)
        tables[name] = {"columns": _with_keys(stored.contents["tables"][name], table), "by_gene": is_by_gene}
    return {
        "columns": columns,
        "matrices": {
            name: {"labels": stored.contents["matrices"][name], "digest": numbers_digest(adata.obsm[name])}
            for name in stored.matrix_names
        },
        "has_spilled": stored.spilled() is not None,
        "tables": tables,
        "facts": stored.facts,
        "notes": stored.contents["notes"],
        "charts": [asdict(chart) for chart in stored.charts],
        "method": stored.method,
        "meanings": {key: meaning.to_json() for key, meaning in stored.meanings.items()},
        "templates": stored.templates,
        "reads": sorted(stored.reads),
    }
