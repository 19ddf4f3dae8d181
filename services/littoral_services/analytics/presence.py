"""The proportions that analyses see: those of cell states, in the sections that hold them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from littoral.store.view import View
from littoral_models.deconvolution.inputs import UNASSIGNED
from littoral_models.numerics.arrays import Array

# A state that stays under this in every spot of a section is absent there, with or without a fit's call.
TRACE = 0.01


@dataclass(frozen=True)
class PresentStates:
    shares: pd.DataFrame  # NaN in rows that were not fitted; zero in a section that lacks the state
    unassigned: Array  # the rest of each row
    absent: tuple[str, ...]  # from every section


def present_states(view: View) -> PresentStates:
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
