"""Stored spots and spot fits, as the models take them."""

import numpy as np

from littoral.amending.frozen import carries_names
from littoral.store.dataset import NUCLEI
from littoral.store.view import View
from littoral_models.deconvolution.interface import Spots
from littoral_models.deconvolution.state_expression import StateExpression
from littoral_models.errors import InputError
from littoral_models.genes.expression import row_totals
from littoral_models.numerics.arrays import Array, take


def spots_of(view: View, *, histology: bool = False) -> Spots:
    data = view.dataset
    controls = data.set_aside.get("control features", 0)
    has_controls = controls and "control_counts" in data.rows
    return Spots(
        data.counts,
        np.array(view.genes),
        view.section_codes,
        data.positions,
        data.measured,
        np.asarray(data.patches) if histology and data.patches is not None else None,
        data.rows["in_tissue"].ne(False).to_numpy(bool) if "in_tissue" in data.rows else None,
        data.rows["control_counts"].to_numpy(float, na_value=np.nan) / controls if has_controls else None,
        nuclei_of(view),
    )


def nuclei_of(view: View) -> Array | None:
    """Each spot's counted nuclei, from the reader or the user's own column. NaN where there is no count."""
    if NUCLEI not in view.column_names:
        return None
    column = view.column(NUCLEI)
    if column.dtype.kind not in "iuf" or not column.dropna().between(0, np.inf, inclusive="left").all():
        raise InputError("BAD_VALUES", f"The column {NUCLEI} must hold numbers of nuclei, or be empty. Correct it.")
    return np.asarray(column.to_numpy(np.float32, na_value=np.nan))


def require_fit(view: View) -> None:
    if "state_profiles" not in view.table_names:
        raise InputError("NO_PROPORTIONS", "This needs a spot fit. Run deconvolve, and pass its result.")


def require_unmerged(view: View) -> None:
    """For analyses that go back to the model, in which merged states are still apart."""
    if carries_names(view.model("spots")):
        raise InputError("MERGED_STATES", "Some of this fit's states were merged. Give the result from before that.")


def state_expression_of(view: View, genes: Array) -> StateExpression:
    """The genes at these positions, ready to be divided among the states, which are the columns of "proportions"."""
    require_fit(view)
    data, proportions = view.dataset, view.matrix("proportions")
    if "background_share" in view.column_names:
        # RNA from elsewhere is that of the section's cells, so even a spot without a state may hold some of its RNA.
        stray = view.column("background_share").to_numpy(np.float32)[:, None]
        proportions = proportions + stray * (proportions.groupby(view.section_codes).transform("mean") - proportions)
    counts = take(data.counts, genes=genes).toarray()
    if data.measured is not None:
        counts[~data.measured[:, genes][view.section_codes]] = np.nan
    rates = view.table("state_profiles").iloc[genes, 1:].to_numpy(np.float32).T / 1e4
    cell_size = view.table("states")["rna_per_cell"].to_numpy(np.float32)
    return StateExpression.of(counts, row_totals(data.counts), proportions.to_numpy(), cell_size, rates)
