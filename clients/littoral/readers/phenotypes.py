"""Cells that have phenotypes and no expression, as inForm and HALO give them."""

import re

import numpy as np
import pandas as pd
from scipy import sparse

from littoral.errors import BadInputError
from littoral.readers.assemble import Draft
from littoral.readers.tables import find_column

TYPE_COLUMNS = ("cell_type", "phenotype", "cell_phenotype", "classification", "class")
MOST_TYPES = 500
NEGATIVE = "negative"
_OF_MARKER = re.compile(r"phenotype[\W_].+", re.IGNORECASE)
_CALL = re.compile(r".+[+−–-]|other|negative", re.IGNORECASE)


def take_phenotypes(draft: Draft) -> bool:
    """Gives the draft a `cell_type`, and a column of ones for each type in the place of expression, if it has types."""
    rows = draft.rows
    if (column := find_column(rows.columns, TYPE_COLUMNS)) is not None:
        types, origin = pd.Categorical(rows[column]), f"the column {column}"
    elif calls := _marker_calls(rows, draft.source):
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


def _marker_calls(rows: pd.DataFrame, source: object) -> list[str]:
    """The columns that call one marker each, as CD8+ or CD8-."""
    found = []
    for name in filter(_OF_MARKER.fullmatch, map(str, rows)):
        calls = [text for call in rows[name].dropna().unique() if (text := str(call).strip())]
        odd = [call for call in calls if not _CALL.fullmatch(call)]
        if odd and len(odd) < len(calls):
            raise BadInputError(
                "BAD_VALUES", f"{source} has {odd[0]!r} in {name}, among calls that end in + or -. Correct it."
            )
        found += [name] * (bool(calls) and not odd)
    return found


def _combined(calls: pd.DataFrame) -> pd.Categorical:
    """A cell that lacks a call is not known to be negative."""
    codes = calls.groupby(list(calls), dropna=False, observed=True).ngroup().to_numpy()
    names = []
    for _, row in calls.iloc[np.unique(codes, return_index=True)[1]].iterrows():
        made = list(filter(None, (str(call).strip() for call in row.dropna())))
        positive = " ".join(call for call in made if call.endswith("+"))
        names.append(positive or (NEGATIVE if len(made) == len(row) else None))
    return pd.Categorical(names)[codes]
