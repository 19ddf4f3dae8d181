"""Cell types as the columns, tables and charts of a result."""

from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.store.cautions import RANK, Rank, caution_table, whole_caution
from littoral.store.frozen_types import AGREEMENT
from littoral.store.meanings import (
    KEY,
    MODEL,
    OF_FIT,
    SUM,
    Detail,
    Labelling,
    Meaning,
    Model,
    Table,
    by_label,
    label_counts,
    mean,
)
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mention, mentions
from littoral.store.view import View
from littoral_models.analytics.status import OK
from littoral_models.cells.annotation import Annotation
from littoral_models.cells.calls import UNKNOWN, distinct_types
from littoral_models.cells.lineage_check import MISLABELLED
from littoral_models.cells.naming import is_numbered
from littoral_services.shared.amending import counts_table

NOVEL, DOUBLET = "like nothing that the model learned from", "likely doublet"
UNSUPPORTED = "its markers contradict its likeliest type"
STABLE, GIVEN_BACK = 0.5, 0.95
LINEAGE_CHART = Chart("map", "Lineages", "cell_lineage", caption="The broad class of each cell, typed or not.")
CHARTS = (
    Chart("map", "Cell types", "cell_type"),
    Chart("map", "Confidence", "cell_type_confidence", caption="The model's chance that a cell's type is right."),
    Chart("stacked", "Types in each section", "cell_type_counts", "section", "share", group="cell_type"),
    Chart(
        "dots",
        "Markers of each type",
        "cell_type_profiles",
        "gene",
        "cell_type",
        "wilcoxon_z",
        size="share_detected",
        caption="Colour is how far a gene stands above the other types; size is the share of cells that show it.",
    ),
)
MEANINGS: dict[str, Meaning] = {
    "cell_type_confidence": Detail("cell_type", "score"),
    "cell_type_status": Detail("cell_type", "status"),
    "cell_type_runner_up": Detail("cell_type", "runner_up"),
    "cell_lineage": Detail("cell_type", "class"),
    "cell_type_counts": label_counts("cell_type", own_area=False),
    "cells_set_aside": Table({"cell_type": "cell_type", "reason": KEY, "cells": SUM}, "sections", derived_from=()),
    "cell_type_markers": by_label("cell_type", "cell_type", "gene", ranks="markers"),
    "cell_type_profiles": by_label("cell_type", "cell_type", "gene", ranks="profiles"),
    **dict.fromkeys(("cell_type_attribution", "cluster_stability"), by_label("cell_type", "cell_type", "gene")),
    "modality_mixing": Table(
        {
            "cell_type": "cell_type",
            "tissue_cells": SUM,
            "reference_cells": SUM,
            "reference_neighbours": mean("tissue_cells"),
        },
        "fit",
    ),
    "reference_latent": Table({"cell_type": "cell_type"}, "input"),
    "cell_marker_audit": Table({"state": "cell_type"}, "input"),
    "type_checks": Table({"cell_type": "cell_type"}, "input"),
    AGREEMENT: Table(
        {
            "cell_type": "cell_type",
            "cells": SUM,
            "given_back": mean("cells"),
            "unseen_cells": SUM,
            "unseen_right": mean("unseen_cells"),
        },
        "fit",
    ),
    **dict.fromkeys(("reference_check", "unresolved_types", "platform_efficiency", "cell_gene_renamings"), OF_FIT),
    MODEL: Model("cell_type", {"classes": "cell_type"}, pools=True, classes="lineages", count="cell_types"),
}


def types_output(
    view: View, found: Annotation, set_aside: pd.Categorical, least_confidence: float, method: str
) -> Output:
    columns, notes = _type_columns(found, set_aside, least_confidence), list(found.notes)
    found.calls.latent[np.asarray(set_aside.notna())] = np.nan
    latent = pd.DataFrame(found.calls.latent, copy=False).rename(columns=lambda axis: f"latent_{axis + 1}")
    tables = {
        "cell_type_counts": counts_table(view, columns["cell_type"], columns["cell_type_confidence"], own_area=False),
        "cells_set_aside": set_aside_table(view, found, set_aside),
    }
    if found.unresolved:
        tables["unresolved_types"] = pd.DataFrame(found.unresolved.items(), columns=["type", "reason"])
        listed = "; ".join(f"{name} ({reason})" for name, reason in found.unresolved.items())
        notes.append(f"The panel cannot resolve these types, so no cell is called by them: {listed}.")
    if found.stability is not None and found.types != (UNKNOWN,):
        tables["cluster_stability"] = pd.DataFrame({"cell_type": found.classes, "stability": found.stability})
        if unstable := [name for name, value in zip(found.classes, found.stability, strict=True) if value < STABLE]:
            listed = mentions("cell_type", unstable)
            notes.append(f"These clusters shade into others, so their borders are uncertain: {listed}.")
    facts = type_facts(columns)
    if checks := [(name, *verdict) for name, verdict in found.verdicts.items() if name]:
        table = caution_table("cell_type", checks)
        tables["type_checks"] = table.assign(
            **{RANK: np.where(table["verdict"] == MISLABELLED, Rank.SERIOUS, Rank.DOUBT)}
        )
        notes += [f"{mention('cell_type', name)} is {verdict}: {reason}." for name, verdict, reason in checks]
    if whole := found.verdicts.get(""):
        tables["reference_check"] = whole_caution("reference", *whole)
        notes.append(f"Check the reference: {whole[1]}.")
    if (agreement := found.tables.get(AGREEMENT)) is not None:
        facts["labels_given_back"] = share = float(np.average(agreement["given_back"], weights=agreement["cells"]))
        if unseen := agreement["unseen_cells"].sum():
            facts["unseen_labels_right"] = float((agreement["unseen_right"] * agreement["unseen_cells"]).sum() / unseen)
        if share < GIVEN_BACK:
            notes.append(
                f"The model gives back only {share:.0%} of the labels. The rest do not follow from expression."
            )
    if novel := int((columns["cell_type_status"] == NOVEL).sum()):
        notes.append(f"{novel:,} cells resemble nothing that the model learned from, and are unknown.")
    if any(found.lineages):
        method += " Lineages came from the likeness of each type to the Cell Profile Library (Danaher et al., 2022)."
    return Output(
        columns=columns,
        matrices={"cell_latent": latent},
        tables=tables | found.tables,
        model=found.model,
        facts=facts,
        notes=tuple(notes),
        charts=(*CHARTS[:1], *[LINEAGE_CHART] * any(found.lineages), *CHARTS[1:]),
        method=method,
        meanings={"cell_type": Labelling([name for name in found.types if is_numbered(name)])} | MEANINGS,
    )


def with_spillover(typed: Output, spilled: Output) -> Output:
    assert typed.columns is not None
    assert spilled.columns is not None
    status = typed.columns["cell_type_status"].cat.add_categories(DOUBLET)
    status = status.mask((status == OK) & spilled.columns["doublet"].fillna(False), DOUBLET)
    return replace(
        typed,
        columns=typed.columns.assign(cell_type_status=status.cat.remove_unused_categories(), **spilled.columns),
        matrices=typed.matrices | spilled.matrices,
        tables=typed.tables | spilled.tables,
        spilled=spilled.spilled,
        meanings={**typed.meanings, **spilled.meanings},
        facts=typed.facts | spilled.facts,
        charts=(*typed.charts, *spilled.charts),
        method=f"{typed.method} Types were called before any correction. {spilled.method}",
    )


def _type_columns(found: Annotation, set_aside: pd.Categorical, least_confidence: float) -> pd.DataFrame:
    calls, typed = found.calls, np.asarray(set_aside.isna())
    # In a fresh fit, the outlying cells are among those that it learned from.
    novel, doubtful = typed & calls.is_novel & found.is_frozen, typed & (calls.confidence < least_confidence)
    withheld = doubtful | novel | (unsupported := typed & calls.is_unsupported)
    types = distinct_types([*found.types, *([UNKNOWN] if withheld.any() else [])])
    unknown = types.index(UNKNOWN) if UNKNOWN in types else -2
    reasons = set_aside.add_categories(["like no known type", "low confidence", UNSUPPORTED, NOVEL, OK])
    reasons[doubtful] = "low confidence"
    reasons[unsupported] = UNSUPPORTED
    reasons[typed & (calls.best == unknown)] = "like no known type"
    reasons[novel] = NOVEL
    # Such a cell's runner-up is the type that it would have had.
    withheld &= calls.best != unknown
    best, second = np.where(withheld, unknown, calls.best), np.where(withheld, calls.best, calls.second)
    # A type that the atlas does not recognise is its own lineage, but a cluster's number says nothing.
    names = [
        own or (UNKNOWN if is_numbered(name) else name) for own, name in zip(found.lineages, found.classes, strict=True)
    ]
    lineages = distinct_types([*names, *[UNKNOWN] * bool((is_lost := novel | unsupported).any())])
    lineage = np.where(is_lost, len(lineages) - 1, np.array([lineages.index(name) for name in names])[calls.lineages])
    lineages = tuple(name if name in (*found.lineages, UNKNOWN) else mention("cell_type", name) for name in lineages)
    return pd.DataFrame(
        {
            "cell_type": pd.Categorical.from_codes(np.where(typed, best, -1), types),
            "cell_type_confidence": np.where(
                typed & ~novel, calls.confidence if len(found.classes) > 1 else np.nan, np.nan
            ).astype(np.float32),
            "cell_type_status": reasons.fillna(OK).remove_unused_categories(),
            "cell_type_runner_up": pd.Categorical.from_codes(np.where(typed, second, -1), types),
            "cell_lineage": pd.Categorical.from_codes(np.where(typed, lineage, -1), lineages),
        }
    )


def set_aside_table(view: View, found: Annotation, reasons: pd.Categorical) -> pd.DataFrame:
    """How many cells of each likely type were lost, which shows a filter that falls on small or large cells."""
    likely = pd.Categorical.from_codes(np.where(found.calls.totals > 0, found.calls.best, -1), found.types)
    cells = pd.DataFrame({"section": view.column("section").array, "reason": reasons, "cell_type": likely})
    lost = cells[reasons.notna()].groupby(list(cells), observed=True, dropna=False).size().reset_index(name="cells")
    return lost.assign(share_of_type=lost["cells"] / lost["cell_type"].astype(object).map(likely.value_counts()))


def type_facts(columns: pd.DataFrame) -> dict[str, str | float | int | bool]:
    types = columns["cell_type"]
    return {
        "cell_types": int(types[types != UNKNOWN].nunique()),
        "cells_unknown": int((types == UNKNOWN).sum()),
        "cells_set_aside": int(types.isna().sum()),
    }
