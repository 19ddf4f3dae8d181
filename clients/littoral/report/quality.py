"""What was measured, and what could not be analysed."""

from collections.abc import Sequence

import pandas as pd

from littoral.exports.provenance import STATUS
from littoral.plots.expression import GeneValues
from littoral.report.tables import in_words
from littoral.store.cautions import caution_table
from littoral.store.dataset import MIXED_PLATFORMS
from littoral.store.view import Step, View

PLATFORMS = {
    "visium": "Visium",
    "visium_hd": "Visium HD",
    "legacy_st": "Legacy ST",
    "slideseq": "Slide-seq",
    "stereoseq": "Stereo-seq",
    "xenium": "Xenium",
    "merscope": "MERSCOPE",
    "cosmx": "CosMx",
    "codex": "CODEX",
    "squares": "Squares of molecules",
}
CELL_PLATFORMS = ("xenium", "merscope", "cosmx", "codex")
FIT = "fit_quality"
MAIN_RESULTS = (FIT, "cell_type", "zone")  # a row that an analysis left out has no value in these
# A poor section has under this part of the other sections' depth or fit, or no result for over this share of its rows.
POOR_DEPTH, POOR_FIT, MOST_LOST = 1 / 3, 0.5, 0.25


def row_noun(view: View) -> str:
    platform = view.dataset.platform
    if platform in (*MIXED_PLATFORMS, "slideseq") or (
        "proportions" in view.matrix_names and platform not in CELL_PLATFORMS
    ):
        return "spot"
    if platform in CELL_PLATFORMS or view.dataset.boundaries or "cell_type" in view.column_names:
        return "cell"
    return "location"


def depths(view: View, expression: GeneValues) -> pd.DataFrame:
    names = ("Counts", "Genes") if view.dataset.values == "counts" else ("Intensity", "Markers")
    return pd.DataFrame(dict(zip(names, (expression.totals, expression.detected), strict=True)), view.ids)


def section_verdicts(view: View, depth: pd.DataFrame, noun: str) -> pd.DataFrame:
    """Each section beside the median of the others: by its depth, by the fit, and by the rows left without a result."""
    sections = view.dataset.rows["section"]
    fit = view.column(FIT).groupby(sections, observed=True).median() if FIT in view.column_names else None
    # Rows off the tissue say nothing about a section.
    on_tissue = view.dataset.rows.get("in_tissue", pd.Series(True, view.ids)).ne(0)
    depth_by_section = depth.iloc[:, 0].where(on_tissue).groupby(sections, observed=True).median()
    results = [view.column(name) for name in MAIN_RESULTS if name in view.column_names]
    lost = [each.isna().astype(float).where(on_tissue).groupby(sections, observed=True).mean() for each in results]
    # Quality control's call stands. Otherwise dropping the shallowest section would make the next one poor.
    checked = view.table("section_quality") if "section_quality" in view.table_names else None
    passed = set() if checked is None else set(checked.loc[checked["quality"] == "good", "section"])
    rows = []
    for name, own in depth_by_section.items():
        reasons, judge_depth = [], view.dataset.values == "counts" and name not in passed
        if judge_depth and own < POOR_DEPTH * (usual := depth_by_section.drop(name).median()):
            reasons.append(f"its typical {noun} has {own:,.0f} counts, against {usual:,.0f} in the other sections")
        if fit is not None and fit[name] < POOR_FIT * (usual := fit.drop(name).median()):
            reasons.append(f"the cell states explain its counts badly (fit {fit[name]:.2f}, against {usual:.2f})")
        if (share := max((shares[name] for shares in lost), default=0)) > MOST_LOST:
            reasons.append(f"{share:.0%} of its {noun}s have no result")
        rows.append((str(name), "poor" if reasons else "good", "; ".join(reasons)))
    return caution_table("section", rows)


def section_table(view: View, depth: pd.DataFrame, noun: str, columns: Sequence[str]) -> pd.DataFrame:
    """With the values that each section has in these `columns`."""
    rows = view.dataset.rows
    by_section, depth_by_section = (
        rows.groupby("section", observed=False),
        depth.groupby(rows["section"], observed=False),
    )
    table = pd.DataFrame({f"{noun}s": by_section.size()})
    for name in reversed(columns):
        found = view.column(name).dropna().groupby(rows["section"], observed=True).unique()
        table.insert(0, name, found.map(lambda own: ", ".join(map(in_words, own))), allow_duplicates=True)
    table = table.join(depth_by_section.median().rename(columns=lambda name: f"median_{name.lower()}"))
    table[f"empty_{noun}s"] = (depth.iloc[:, 1] == 0).groupby(rows["section"], observed=False).sum()
    if "control_counts" in rows:
        controls = by_section["control_counts"].sum()
        table["control_counts_(%)"] = 100 * controls / (controls + depth_by_section.sum().iloc[:, 0])
    return table.reset_index()


def status_columns(step: Step) -> list[str]:
    return [name for name in step.stored.added_columns if name.endswith(STATUS)]


def left_out(step: Step) -> dict[str, int]:
    """How many rows have a status other than ok, by reason."""
    reasons = (pair for name in status_columns(step) for pair in step.stored.column(name).value_counts().items())
    return {str(reason): int(count) for reason, count in reasons if count and reason != "ok"}


def notes(step: Step, noun: str) -> list[str]:
    """The step's own notes, after a sentence for each status that they do not mention."""
    stored, sentences = step.stored, []
    # Some rows keep their label despite their status, as likely doublets do.
    labelled = {
        reason
        for name in status_columns(step)
        if (column := name.removesuffix(f"_{STATUS}")) != name and column in stored.column_names
        for reason in stored.column(name)[stored.column(column).notna()].unique()
    }
    for reason, count in left_out(step).items():
        rows = f"{count:,} {noun}{'s' * (count > 1)}"
        if not any(reason in note for note in stored.notes):
            sentences.append(
                f"Flagged as “{reason}”: {rows}." if reason in labelled else f"No result for {rows}: {reason}."
            )
    return sentences + stored.notes
