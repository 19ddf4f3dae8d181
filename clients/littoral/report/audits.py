"""Cautions that the report draws from results' own figures, where their steps state no verdict."""

from collections.abc import Iterator

import pandas as pd

from littoral.plots.zone_levels import levels_of, unstable_in
from littoral.store.cautions import WIDE_INTERVAL, Rank, caution_table, whole_caution
from littoral.store.view import View

MOST_UNMEASURED, MOST_FOREIGN, MOST_DOUBLETS, MOST_UNNAMED = 0.5, 0.5, 0.05, 0.2
MOST_NAMED = 6
UNNAMED = ("unassigned", "unknown")
# Columns of the share of a row's RNA that is not its own.
FOREIGN = {"background_share": "ambient, or from other spots", "foreign_share": "from other cells"}


def audits(view: View, noun: str) -> list[pd.DataFrame]:
    checks = (_wide_intervals(view), _unmeasured_markers(view), _foreign_rna(view, noun), _doublets(view))
    return [table for check in (*checks, _unnamed(view), _poor_fields(view), _unstable_levels(view)) for table in check]


def _wide_intervals(view: View) -> Iterator[pd.DataFrame]:
    if "states" in view.table_names and {"interval_width", "call"} <= set(states := view.table("states")):
        wide = states.loc[(states["call"] == "present") & (states["interval_width"] > WIDE_INTERVAL), "state"]
        reason = f"its 90% interval in a spot typically spans over {100 * WIDE_INTERVAL:.0f} percentage points"
        yield caution_table("state", [(state, "uncertain", reason) for state in wide if state not in UNNAMED])


def _unmeasured_markers(view: View) -> Iterator[pd.DataFrame]:
    for name in ("marker_audit", "cell_marker_audit"):
        if name not in view.table_names or not {"state", "supplied", "matched"} <= set(audit := view.table(name)):
            continue
        audit = audit[audit["supplied"] > 0]
        scant = audit.loc[audit["matched"] <= (1 - MOST_UNMEASURED) * audit["supplied"], "state"].astype(str)
        if len(scant):
            matched, supplied = audit["matched"].sum(), audit["supplied"].sum()
            more = f" and {len(scant) - MOST_NAMED} more" * (len(scant) > MOST_NAMED)
            reason = (
                f"the data measure {matched:,} of its {supplied:,} markers, and at most half of those of "
                f"{', '.join(scant[:MOST_NAMED])}{more}"
            )
            rank = Rank.DOUBT if matched <= (1 - MOST_UNMEASURED) * supplied else Rank.MINOR
            yield whole_caution("marker_list", "incomplete", reason, rank)


def _foreign_rna(view: View, noun: str) -> Iterator[pd.DataFrame]:
    for column in (name for name in FOREIGN if name in view.column_names):
        shares = view.column(column).groupby(view.dataset.rows["section"], observed=True).mean()
        high = shares[shares > MOST_FOREIGN]
        amount = f"{high.max():.0%}" if len(high) == 1 else f"over half (up to {high.max():.0%})"
        reason = f"the model takes {amount} of the average {noun}'s RNA to be {FOREIGN[column]}"
        yield caution_table("section", [(str(section), "doubtful", reason) for section in high.index])


def _doublets(view: View) -> Iterator[pd.DataFrame]:
    if "doublet" in view.column_names and "doublet" not in view.dataset.rows:
        calls = view.column("doublet").dropna()
        if len(calls) and (share := calls.mean()) > MOST_DOUBLETS:
            reason = f"{share:.0%} of the typed cells are likely doublets, which mix the genes of two types"
            yield whole_caution("segmentation", "doubtful", reason, Rank.DOUBT)


def _unnamed(view: View) -> Iterator[pd.DataFrame]:
    if (share := unnamed_share(cell_shares(view))) > MOST_UNNAMED:
        reason = f"{share:.0%} of the cells match nothing that was looked for"
        yield whole_caution("labelling", "incomplete", reason, Rank.SERIOUS if share > 0.5 else Rank.DOUBT)


def _poor_fields(view: View) -> Iterator[pd.DataFrame]:
    if "field_quality" in view.table_names:
        is_poor = view.table("field_quality")["quality"] != "good"
        if is_poor.any():
            reason = f"quality control found {is_poor.sum():,} of {len(is_poor):,} fields of view poor"
            yield whole_caution("imaging", "uneven", reason, Rank.DOUBT)


def _unstable_levels(view: View) -> Iterator[pd.DataFrame]:
    levels = levels_of(view)
    if count := sum(bool(unstable_in(view, level)) for level in levels):
        reason = f"{count} of {len(levels)} levels hold a label that most fits drew otherwise, and their keys mark it"
        yield whole_caution("zone_levels", "unstable", reason, Rank.MINOR)


def cell_shares(view: View) -> pd.Series:
    """Each state's or type's share of all cells."""
    if "proportions" in view.matrix_names:
        return view.matrix("proportions").mean()
    return (
        view.column("cell_type").value_counts(normalize=True)
        if "cell_type" in view.column_names
        else pd.Series(dtype=float)
    )


def unnamed_share(shares: pd.Series) -> float:
    return float(shares[shares.index.astype(str).isin(UNNAMED)].sum())
