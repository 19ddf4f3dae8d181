"""The counts that spill-over correction removed, from an export's raw counts and its corrected layer."""

import numpy as np
import pandas as pd
from scipy import sparse

from littoral.errors import BadInputError
from littoral.readers.anndata_files import slots_in_memory, slots_on_disk
from littoral.restore.data import RestoredData
from littoral.restore.export import Export
from littoral.store.corrected import CORRECTED, SPILLED
from littoral.store.dataset import Sparse
from littoral.store.writing import read_ahead


def restore_spilled(export: Export, data: RestoredData) -> Sparse | None:
    """None if the layer is gone, or is no longer a part of the counts, as when it was normalised."""
    path = export.path
    slots, counts = slots_on_disk(path) if path else slots_in_memory(export.source), data.dataset.counts
    if f"layers/{CORRECTED}" not in slots.matrices or not data.dataset.rows.index.equals(export.obs.index):
        return None
    layer, var = slots.matrices[f"layers/{CORRECTED}"]()
    if not var.index.is_unique or ((genes := var.index.get_indexer(data.dataset.genes.index)) < 0).any():
        return None
    parts, stop, is_in_order = [], 0, np.array_equal(genes, np.arange(len(var)))
    for block in read_ahead(counts):
        corrected = layer[stop : (stop := stop + block.shape[0])]
        parts.append(removed := block - (corrected if is_in_order else corrected[:, genes]))
        if (corrected.data < 0).any() or (removed.data < 0).any() or (removed.data % 1).any():
            return None
    spilled = sparse.vstack(parts, format="csr")
    if not spilled.nnz and not data.has_other_genes and export.obs.get(SPILLED, pd.Series()).sum():
        raise BadInputError(
            "NOT_RAW_COUNTS",
            f"The counts of {path or 'the AnnData'} are those of its layer {CORRECTED!r}, from which spill-over was "
            "already removed. Put the raw counts back in X, or in layers['counts'].",
        )
    spilled.sort_indices()
    return spilled
