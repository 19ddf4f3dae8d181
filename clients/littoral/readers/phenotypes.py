"""Cells that have phenotypes and no expression, as inForm and HALO give them."""

import re

import numpy as np
import pandas as pd
from scipy import sparse

from littoral.readers.assemble import Draft
from littoral.readers.tables import find_column

TYPE_COLUMNS = ("cell_type", "phenotype", "cell_phenotype", "classification", "class")
MOST_TYPES = 500
NEGATIVE = "negative"
_OF_MARKER = re.compile(r"phenotype[\W_].+", re.IGNORECASE)


def take_phenotypes(draft: Draft) -> bool:
    """Gives the draft a `cell_type`, and a column of ones for each type in the place of expression, if it has types."""
    rows, calls = draft.rows, _marker_calls(draft.rows)
    if (column := find_column(rows.columns, TYPE_COLUMNS)) is not None:
        types, origin = pd.Categorical(rows[column]), f"the column {column}"
    elif calls:
        types, origin = _combined(rows[calls]), f"the positive calls in {', '.join(calls)}"
    else:
        return False
    types = pd.Categorical(types.rename_categories(str).map(lambda name: name.strip() or None, na_action="ignore"))
    if not 0 < len(types.categories) <= MOST_TYPES:
        return False
    typed = np.flatnonzero(types.codes >= 0)
    ones = np.ones(len(typed), np.float32), (typed, types.codes[typed])
    draft.counts = sparse.csr_matrix(ones, shape=(len(rows), len(types.categories)))
    draft.rows, draft.features = rows.assign(cell_type=types), pd.DataFrame(index=types.categories)
    draft.are_intensities, draft.origin = True, ""
    draft.notes.append(f"The cells have no expression. Their cell_type is from {origin}.")
    return True


def _marker_calls(rows: pd.DataFrame) -> list[str]:
    """The columns that call one marker each, as CD8+ or CD8-."""
    named = (name for name in rows if _OF_MARKER.fullmatch(name))
    return [name for name in named if all(str(call).strip()[-1:] in "+-" for call in rows[name].dropna().unique())]


def _combined(calls: pd.DataFrame) -> pd.Categorical:
    codes = calls.groupby(list(calls), dropna=False, observed=True).ngroup().to_numpy()
    names = []
    for _, row in calls.iloc[np.unique(codes, return_index=True)[1]].iterrows():
        made = list(filter(None, (str(call).strip() for call in row.dropna())))
        names.append(" ".join(call for call in made if call.endswith("+")) or (NEGATIVE if made else None))
    return pd.Categorical(names)[codes]
