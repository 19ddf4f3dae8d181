"""The instrument's own ids, within those that Seurat's and anndata's merges make. Viewers know no others."""

import re
from dataclasses import replace

import pandas as pd

from littoral.store.dataset import Dataset

# Visium's, Visium HD's bins and cells, and Xenium's; then any of their form after a prefix. R may write - as a dot.
_SHAPES = (
    r"(?<![A-Za-z\d])([ACGT]{16}|s_\d{3}um_\d+_\d+|cellid_\d+|[a-p]{8})[-.](\d+)(?![A-Za-z\d])",
    r"[_:]([A-Za-z\d]{6,})-(\d+)$",
)


def with_instruments_ids(dataset: Dataset) -> Dataset:
    rows = dataset.rows
    ids = pd.Series(rows.get("original_id", rows.index), rows.index).astype(str)
    shape, probes = next((each for each in _SHAPES if re.search(each, ids.iloc[0])), None), ids[:: 1 + len(ids) // 500]
    if dataset.positions is None or shape is None or (_extracted(probes, shape) == probes).all():
        return dataset
    own = _extracted(ids, shape)
    if own.isna().any() or pd.DataFrame({"id": own, "section": rows["section"]}).duplicated().any():
        return dataset
    return replace(dataset, rows=rows.assign(original_id=own))


def _extracted(ids: pd.Series, shape: str) -> pd.Series:
    parts = ids.str.extract(shape)
    return parts[0] + "-" + parts[1]
