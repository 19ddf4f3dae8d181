"""The states that analyses see: in the sections that hold them, with malignant cells apart."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from littoral.store.view import View
from littoral_models.deconvolution.interface import UNASSIGNED
from littoral_models.numerics.arrays import Array

# A state that stays under this in every spot of a section is absent there, with or without a fit's call.
TRACE = 0.01
MALIGNANT, MALIGNANT_PARTS = "Malignant cells", "malignant_by_state"
REMAINDER = " (not malignant)"
LEAST_SPLIT = 0.1  # a state that is more malignant than this is renamed for what is left of it


@dataclass(frozen=True)
class PresentStates:
    shares: pd.DataFrame  # NaN in rows that were not fitted; zero in a section that lacks the state
    unassigned: Array  # the rest of each row
    absent: tuple[str, ...]  # from every section
    origins: dict[str, str] = field(default_factory=dict)  # the fit's state behind each new name


def present_states(view: View, named: Sequence[str] = ()) -> PresentStates:
    """With malignant cells as a state, if they were called. A request that has `named` a state gets all of it."""
    found = fitted_states(view)
    if MALIGNANT_PARTS not in view.matrix_names or not has_calls(view):
        return found
    parts, whole = view.matrix(MALIGNANT_PARTS).fillna(0), found.shares.assign(**{UNASSIGNED: found.unassigned})
    parts = np.minimum(parts.reindex(columns=whole.columns, fill_value=0).to_numpy(np.float32), whole)
    rest = whole - parts
    names = _remainders(parts.sum() / whole.sum(), named, found.shares.columns)
    if names is None:
        return found
    shares = rest.drop(columns=UNASSIGNED).rename(columns=names)
    shares.insert(0, MALIGNANT, parts.sum(axis=1, skipna=False))
    origins = {new: old for old, new in names.items()} | {MALIGNANT: str(parts.sum().idxmax())}
    return PresentStates(shares, rest[UNASSIGNED].to_numpy(), found.absent, origins)


def present_types(view: View, types: pd.Categorical, named: Sequence[str] = ()) -> pd.Categorical:
    """The same for cells."""
    if not has_calls(view):
        return types
    is_malignant = malignant_rows(view)
    fractions = pd.Series(is_malignant).groupby(types, observed=True).mean()
    if (names := _remainders(fractions, named, types.categories)) is None:
        return types
    labels = pd.Series(types).astype(object).replace(names).mask(is_malignant, MALIGNANT)
    return pd.Categorical(labels, [MALIGNANT, *(names.get(name, name) for name in types.categories)])


def malignant_rows(view: View) -> Array:
    return np.asarray(view.column("copy_number_call") == "malignant", bool)


def has_calls(view: View) -> bool:
    """Whether malignancy was called in every patient. Otherwise one without a call would seem to have no tumour."""
    if "malignant_share" not in view.column_names:
        return False
    return bool((view.column("malignant_share").isna() == view.column("epithelial_share").isna()).all())


def _remainders(fractions: pd.Series, named: Sequence[str], states: pd.Index) -> dict[str, str] | None:
    """New names for the states that are partly malignant. None where they should stay whole."""
    split = fractions.index[fractions > LEAST_SPLIT]
    if split.empty or split.isin(list(named)).any() or MALIGNANT in states:
        return None
    return {state: f"{state}{REMAINDER}" for state in split if state != UNASSIGNED}


def fitted_states(view: View) -> PresentStates:
    """What a fit gave to an absent state is estimation noise, so it is shared out among the others."""
    fitted = view.matrix("proportions").rename(columns=str)
    shares, sections = fitted.to_numpy(np.float32, copy=True), view.section_codes
    largest = fitted.groupby(sections).max().reindex(range(len(view.dataset.sections)))
    is_absent = _called_absent(view, fitted.columns) | ~(largest >= TRACE).to_numpy()
    totals = shares.sum(axis=1)
    shares *= ~is_absent[sections]
    shares *= (totals / np.maximum(shares.sum(axis=1), 1e-12))[:, None]
    is_state, is_present = fitted.columns != UNASSIGNED, ~is_absent.all(axis=0)
    return PresentStates(
        pd.DataFrame(shares[:, is_state & is_present], fitted.index, fitted.columns[is_state & is_present]),
        np.nan_to_num(shares[:, ~is_state]).sum(axis=1),
        tuple(fitted.columns[is_state & ~is_present]),
    )


def _called_absent(view: View, states: pd.Index) -> Array:
    """Sections × states: absent from the whole study, or from that section."""
    sections = [section.name for section in view.dataset.sections]
    pairs = pd.MultiIndex.from_product([sections, states], names=["section", "state"]).to_frame(index=False)
    is_absent = np.zeros(len(pairs), bool)
    for name, keys in (("states", ["state"]), ("section_states", ["section", "state"])):
        if name in view.table_names and "call" in (calls := view.table(name)):
            absent = pd.MultiIndex.from_frame(calls.loc[calls["call"] == "absent", keys].astype(str))
            is_absent |= pd.MultiIndex.from_frame(pairs[keys]).isin(absent)
    return is_absent.reshape(len(sections), -1)
