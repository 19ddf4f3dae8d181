"""Where the rows that subsets left out lay. Without them, cells far apart would seem to touch."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from littoral.store.selection import OMITTED
from littoral.store.view import View
from littoral_models.analytics.tissue import Omitted
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.spatial import nearest_rows
from littoral_services.shared.tissue import tissue_sections

JOINER = " & "
NO_LABEL = "no label"
TYPE_COLUMNS = ("cell_type", "cell_lineage")


def omitted_table(view: View, failed: Mapping[str, Array], is_usable: Array) -> pd.DataFrame | None:
    """For a new subset of `view`. `failed` gives the rows that each column's condition leaves out.

    Rows that are not usable are no part of the tissue's geometry, as in any analysis.
    """
    if (positions := view.dataset.positions) is None:
        return None
    placed = np.where(is_usable & np.isfinite(positions).all(axis=1), tissue_sections(view), -1)
    names = np.array([section.name for section in view.dataset.sections], object)
    causes = pd.Categorical.from_codes(np.zeros(len(placed), np.intp), [""])
    for column, rows in failed.items():
        causes = _joined(causes, pd.Categorical.from_codes(rows.astype(np.intp), ["", column]))
    is_kept = np.asarray(causes == "")
    sections, points, causes, own = placed[~is_kept], positions[~is_kept], causes[~is_kept], causes
    if OMITTED in view.table_names:
        # Those of an earlier subset have no labels here, so each shares the fate of the nearest row.
        before, codes, places = _read(view)
        inherited = _joined(before, own[nearest_rows(positions, placed, places, codes)])
        sections, points = np.r_[codes, sections], np.r_[places, points]
        causes = pd.api.types.union_categoricals([inherited, causes])
    elif is_kept.all():
        return None
    rows = np.isin(sections, np.setdiff1d(placed[is_kept], -1))
    table = {"section": pd.Categorical.from_codes(sections[rows], names).remove_unused_categories()}
    table |= {"x": points[rows, 0], "y": points[rows, 1], "left_out_by": causes[rows].remove_unused_categories()}
    return pd.DataFrame(table) if rows.any() or OMITTED in view.table_names else None


def omitted_rows(view: View, labelling: str = "") -> Omitted | None:
    """In the data's own unit. Rows that were left out for their type, or for their `labelling`, are of other types."""
    if OMITTED not in view.table_names or view.dataset.positions is None:
        return None
    causes, sections, positions = _read(view)
    is_by_type = [set(each.split(JOINER)) <= {labelling, *TYPE_COLUMNS} for each in causes.categories]
    others = np.array(is_by_type, bool)[causes.codes] & bool(labelling)
    return Omitted(positions, sections, others) if len(sections) else None


def _read(view: View) -> tuple[pd.Categorical, Array, Array]:
    """Their causes, sections and positions, in the sections that are still here."""
    table = view.table_names[OMITTED].table(OMITTED)
    named = pd.Categorical(table["section"])
    codes = pd.Index([section.name for section in view.dataset.sections]).get_indexer(named.categories)[named.codes]
    table = table[codes >= 0]
    return pd.Categorical(table["left_out_by"]), codes[codes >= 0], table[["x", "y"]].to_numpy()


def _joined(one: pd.Categorical, other: pd.Categorical) -> pd.Categorical:
    width = len(other.categories)
    codes, pairs = pd.factorize(one.codes.astype(np.intp) * width + other.codes)
    names = [JOINER.join(filter(None, (one.categories[at // width], other.categories[at % width]))) for at in pairs]
    return pd.Categorical(pd.Index(names, dtype=object))[codes]
