"""Tumour anchors and heterogeneity, and T-cell clonotypes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.readers.tables import numbers_of
from littoral.store.meanings import STATES, Detail, Labelling, Table
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mention_each, plain
from littoral.store.view import View
from littoral.v1 import tumours_pb2 as messages
from littoral_models.analytics.status import OK
from littoral_models.analytics.tumours import heterogeneity
from littoral_models.analytics.tumours.clones import overlay_clones
from littoral_models.errors import InputError
from littoral_models.numerics.arrays import Array
from littoral_services.analytics import selection
from littoral_services.analytics.copy_number import copy_number as copy_number
from littoral_services.runtime.context import Context

# The names that MiXCR, Cell Ranger and the AIRR standard give these columns, in order of preference.
CALL_COLUMNS = {
    "barcode": ("barcode", "spot", "cell_id", "tagvaluecell"),
    "clonotype": ("clonotype", "aaseqcdr3", "junction_aa", "cdr3", "cloneid", "clone_id", "raw_clonotype_id"),
    "count": ("count", "uniquemoleculecount", "umis", "umi_count", "readcount", "clonecount"),
    "section": ("section", "sample"),
}


def tumour_heterogeneity(request: messages.TumourHeterogeneityRequest, context: Context) -> Output:
    view = context.open(request.source)
    data, shares = selection.expression_of(view), selection.proportions_of(view, request.tumour_states)
    samples, design = _design(view, group := request.group or selection.first_column(view, ["group"]))
    measured = None if data.measured is None else data.measured[design["code"]]
    data, design = replace(data, sections=samples, measured=measured), design[["section", "patient", "group"]]
    anchored = heterogeneity.tumour_anchors(shares.to_numpy(), data.sections, request.anchors)
    if (anchored < 0).all():
        raise InputError(
            "NO_TUMOUR", f"No spot is over {heterogeneity.LEAST_TUMOUR:.0%} of a tumour state. Name others."
        )
    found = heterogeneity.heterogeneity(data, anchored >= 0, design, request.seed, context.monitor)
    groups = heterogeneity.compare_groups(found.pairs, design, request.seed)
    notes = [f"Groups were not compared: that {reason}." for reason in set(groups["status"]) - {OK}]
    if "patient" not in view.column_names and len(design) > 1:
        notes.append("No patients were given, so each section was taken for a different patient.")
    caption = "How alike two sections' tumour programmes are: 1 when they rank genes alike, 0 when unrelated."
    return Output(
        columns=pd.DataFrame({"tumour_anchor": pd.Categorical.from_codes(anchored, shares.columns)}),
        tables={
            "tumour_sections": found.sections,
            "tumour_markers": found.markers,
            "tumour_similarity": found.pairs,
            "tumour_groups": groups,
        },
        meanings={"tumour_anchor": Detail(STATES)}
        | dict.fromkeys(
            ("tumour_sections", "tumour_markers", "tumour_similarity", "tumour_groups"),
            Table({"other_section": "section", "patient": selection.patient_column(view), "group": group}),
        ),
        facts={"tumour_anchors": int((anchored >= 0).sum()), "genes_compared": found.genes_compared},
        notes=tuple(notes),
        charts=(
            Chart("map", "Tumour anchors", "tumour_anchor", caption="The spots richest in each tumour state."),
            Chart(
                "heatmap",
                "Likeness of tumours",
                "tumour_similarity",
                "section",
                "other_section",
                "kendall_tau",
                caption=caption,
            ),
        ),
        method="In each section, the spots richest in tumour states were its anchors (He et al. 2024), and genes were "
        "ranked by Wilcoxon statistics of anchors against other spots. Sections were compared by Kendall's tau and "
        "the Jaccard overlap of 30 top markers. Groups were compared by permuting patients, omitting their own pairs.",
    )


def map_clones(request: messages.MapClonesRequest, context: Context) -> Output:
    view = context.open(request.source)
    calls, shares = _calls(view, context.table(request.clonotypes)), selection.proportions_of(view, request.states)
    matched = calls[(calls["row"] >= 0) & (calls["count"] > 0)]
    # A clone is named after its patient.
    patients = np.asarray(mention_each(selection.patient_column(view), pd.Series(selection.patients_of(view))))
    found = overlay_clones(
        matched,
        shares,
        patients,
        view.section_codes,
        view.dataset.positions,
        request.clones,
        context.monitor,
        selection.strata_of(view),
    )
    lost = int((calls["row"] < 0).sum())
    caption = "A state's share at the clonotype's spots, less its share at the spots of other clonotypes."
    return Output(
        columns=found.rows,
        tables={"tcr_clones": found.clones, "tcr_states": found.states},
        meanings={"tcr_clone": Labelling()}
        | dict.fromkeys(("tcr_clones", "tcr_states"), Table({"clone": "tcr_clone", "state": STATES})),
        facts={"clones": len(found.clones), "calls_matched": len(matched), "calls_unmatched": lost},
        notes=(f"{lost:,} of {len(calls):,} calls name a barcode that is not in the data.",) if lost else (),
        charts=(
            Chart("map", "T-cell clonotypes", "tcr_clone", caption="The commonest clonotype in each spot."),
            Chart(
                "heatmap",
                "States found with each clonotype",
                "tcr_states",
                "state",
                "clone",
                "difference",
                caption=caption,
            ),
        ),
        method="Clonotypes were joined to spots by barcode and ranked by the spots that they occupy. For the largest, "
        "ranks of state proportions at their spots were compared with those at other clonotypes' spots in the same "
        "sections, by a spatial linear mixed model.",
    )


def _design(view: View, group: str) -> tuple[Array, pd.DataFrame]:
    """Each row's sample, and a row for each. A sample is a section, or one patient's cores on it."""
    groups = pd.Series(selection.labels_of(view, group)).astype(object).fillna("").to_numpy() if group else ""
    rows = pd.DataFrame(
        {"code": view.section_codes, "patient": np.asarray(selection.patients_of(view)), "group": groups}
    )
    grouped = rows.groupby(list(rows))
    design = grouped.size().index.to_frame(index=False)
    names = pd.Series([view.dataset.sections[code].name for code in design["code"]])
    cores = mention_each("section", names) + ": " + mention_each(selection.patient_column(view), design["patient"])
    design["section"] = names.where(~names.duplicated(keep=False), cores)
    if design["section"].duplicated().any():
        name = plain(design["section"][design["section"].duplicated()].iloc[0])
        raise InputError("MIXED_SECTION", f"{name} holds several groups. Split it into one section for each.")
    return grouped.ngroup().to_numpy(), design


def _calls(view: View, table: pd.DataFrame) -> pd.DataFrame:
    headings = {str(name).strip().casefold(): name for name in table.columns}
    columns = {role: next((headings[n] for n in names if n in headings), None) for role, names in CALL_COLUMNS.items()}
    if columns["barcode"] is None or columns["clonotype"] is None:
        raise InputError(
            "MISSING_COLUMN", f"Clonotypes need the columns barcode and clonotype, not {', '.join(map(str, table))}."
        )
    calls = pd.DataFrame({role: table[name] for role, name in columns.items() if name is not None})
    calls = calls[calls["clonotype"].notna() & ~calls["clonotype"].isin(["", "None"])]
    counts = numbers_of(calls["count"]) if "count" in calls else pd.Series(1, calls.index)
    if counts.isna().any():
        raise InputError(
            "BAD_COUNT", f"{columns['count']} holds {calls['count'][counts.isna()].iloc[0]!r}. Give numbers."
        )
    rows = _rows_of(view, calls["barcode"].astype(str).str.strip(), calls.get("section"))
    if (rows < 0).all():
        raise InputError("NO_BARCODES", f"No call's barcode is in the data, whose ids look like {view.ids[0]!r}.")
    return pd.DataFrame({"row": rows, "clonotype": calls["clonotype"].astype(str), "count": counts})


def _rows_of(view: View, barcodes: pd.Series, sections: pd.Series | None) -> Array:
    """By the data's own ids, or else by section and the instrument's barcode, with or without its "-1"."""
    rows = view.ids.get_indexer(barcodes)
    if (rows >= 0).any() and sections is None:
        return np.asarray(rows)
    names = [section.name for section in view.dataset.sections]
    if len(names) > 1 and sections is None:
        raise InputError(
            "AMBIGUOUS_BARCODES", "Barcodes repeat between sections. Add a section column to the clonotypes."
        )
    codes = np.zeros(len(barcodes), int)
    if len(names) > 1 and sections is not None:
        selection.known("section", list(sections.astype(str).unique()), names)
        codes = pd.Index(names).get_indexer(sections.astype(str))
    original = view.column("original_id") if "original_id" in view.column_names else view.ids.to_series()
    keys = pd.MultiIndex.from_arrays([view.section_codes, original.astype(str).str.removesuffix("-1")])
    unique = np.flatnonzero(~keys.duplicated(keep=False))
    found = keys[unique].get_indexer(pd.MultiIndex.from_arrays([codes, barcodes.str.removesuffix("-1")]))
    return np.asarray(np.where((rows >= 0) & (view.section_codes[rows] == codes), rows, np.r_[unique, -1][found]))
