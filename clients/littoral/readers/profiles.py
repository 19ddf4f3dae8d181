"""A reference as a table of mean profiles. It becomes data with a row for each type."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from littoral.errors import BadInputError
from littoral.readers.files import is_r_file, reading, some
from littoral.readers.tables import read_table, typed
from littoral.store.dataset import PROFILES, Dataset, Section

MOST_TYPES = 200
# On a linear scale the tenth of the genes that is highest holds well over this share of a profile.
LARGEST_LOG, LEAST_TOP_SHARE = 25, 0.5


def _r_matrix(path: Path) -> pd.DataFrame:
    from littoral.readers.r_files import read_tables

    tables = {name: table for name, table in read_tables(path).items() if table.select_dtypes("number").shape[1] > 1}
    if len(tables) != 1:
        raise BadInputError(
            "BAD_PROFILES",
            f"{path} holds {some(tables) or 'no labelled cells and no matrix'}. Save one Seurat object, "
            "SingleCellExperiment or matrix of mean profiles with saveRDS.",
        )
    return next(iter(tables.values()))


def read_profiles(source: Path | pd.DataFrame) -> Dataset:
    """Genes may be the rows or the columns: they are whichever is more numerous."""
    name = "The table of profiles" if isinstance(source, pd.DataFrame) else source
    if isinstance(source, Path):
        with reading(source, "a table of profiles"):
            source = _r_matrix(source) if is_r_file(source) else typed(read_table(source))
    if isinstance(source.index, pd.RangeIndex) and source.shape[1]:
        source = source.set_index(next(iter(source.select_dtypes(exclude="number")), source.columns[0]))
    table = source.select_dtypes("number")
    if unread := [column for column in source if column not in table]:
        cells = source[unread[0]].dropna()
        words = cells[pd.to_numeric(cells.astype(object), errors="coerce").isna()].head(1)
        example = "".join(f", such as {word!r} for {row}" for row, word in words.items())
        raise BadInputError(
            "BAD_PROFILES",
            f"{name} is neither labelled cells nor a table of mean profiles: {str(unread[0])!r} holds text{example}. "
            "Profiles need genes in the first column, and then a column of numbers for each type.",
        )
    table = (table.T if len(table) < table.shape[1] else table).rename(index=str, columns=str)
    table = table.loc[~table.index.isin(["nan", "None"]), table.notna().any()]
    if len(gaps := table.index[table.isna().any(axis=1) & table.notna().any(axis=1)]) and (table == 0).any(axis=None):
        raise BadInputError(
            "BAD_PROFILES",
            f"{name} has both zeros and blanks ({some(gaps)}), so a blank may mean either none or not measured. "
            "Write 0 for none, and remove the genes that were not measured in every type.",
        )
    table = table.dropna() if (table == 0).any(axis=None) else table
    table = table.groupby(level=0, sort=False).sum().T
    values = table.to_numpy(np.float32)
    if not 2 <= len(table) <= MOST_TYPES or not table.index.is_unique or not table.size:
        raise BadInputError("BAD_PROFILES", f"{name} needs genes, and from 2 to {MOST_TYPES} types, each named once.")
    if not np.isfinite(values).all():
        raise BadInputError("BAD_PROFILES", f"{name} holds an infinite value. Give mean counts, or counts per million.")
    top = np.sort(values, axis=1)[:, -max(1, values.shape[1] // 10) :].sum() / max(values.sum(), 1e-30)
    if values.min() < 0 or (values.max() < LARGEST_LOG and top < LEAST_TOP_SHARE):
        raise BadInputError(
            "NOT_COUNTS", f"{name} looks logged or scaled. Give mean counts, or counts per million, on a linear scale."
        )
    rows = pd.DataFrame({"cell_type": pd.Categorical(table.index), "section": pd.Categorical([PROFILES] * len(table))})
    return Dataset(
        sparse.csr_matrix(values),
        rows.set_axis(table.index.rename(None)),
        pd.DataFrame(index=table.columns.rename(None)),
        (Section(PROFILES),),
        None,
        platform=PROFILES,
        notes=(f"The reference is a table of {len(table)} mean profiles over {table.shape[1]:,} genes.",),
    )
