"""What a user is told about zones: columns, tables and charts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.store.cautions import caution_table
from littoral.store.corrected import CorrectedCounts
from littoral.store.meanings import (
    MODEL,
    OF_FIT,
    OF_SECTIONS,
    PARTS,
    SHARES,
    Detail,
    Labelling,
    Matrix,
    Meaning,
    Model,
    Table,
    by_label,
    label_counts,
)
from littoral.store.output import GUIDES, Chart, Output
from littoral.store.placeholders import mention_each, mentions
from littoral.store.view import View
from littoral_models.analytics.strata import crossed
from littoral_models.numerics.arrays import Array, take
from littoral_models.zones.hierarchy import ZONE_COST
from littoral_models.zones.layout import REASONS, UNFAMILIAR, Tissue
from littoral_models.zones.model import Fit, Prediction
from littoral_models.zones.zone_genes import rows_to_compare, zone_genes
from littoral_services.shared.amending import counts_table
from littoral_services.shared.batches import seam_note, strata_of
from littoral_services.shared.counts import counts_to_analyse
from littoral_services.zones import zone_text
from littoral_services.zones.zone_levels import level_column, level_columns, level_table, zone_names

LEAST_STABILITY = 0.5  # below this, most fits drew a zone otherwise
MOST_UNFAMILIAR = 0.1  # of a section's cells, above which the model does not suit it
GENES_DRAWN = 4
SHARES_CHART = Chart("stacked", "Zones in each section", "zone_counts", "section", "share", group="zone")
CHARTS = (
    Chart("map", "Zones", "zone"),
    Chart("map", "Confidence in the zone", "zone_confidence", caption="It falls at borders and where zones are alike."),
    SHARES_CHART,
    Chart(
        "bars",
        "Genes behind each zone",
        "zone_leading_genes",
        "gene",
        "attribution",
        group="zone",
        caption="How far each gene is above or below the other zones, in standard deviations.",
    ),
)
CHOICE = Chart(
    "lines",
    "How many zones the tissue supports",
    "zone_number",
    "zones",
    "score",
    group="curve",
    caption=f"The number with the highest merit is chosen: explained × stability − {ZONE_COST:g} × zones. Explained is "
    "how well the zone that a cell's neighbours give it predicts its expression, as a share of the best at any number. "
    "Stability is the zones' mean overlap with their best matches in fits from other starts.",
)
MEANINGS: dict[str, Meaning] = {
    "zone_confidence": Detail("zone", "score"),
    "zone_status": Detail("zone", "status"),
    "zone_embedding": Matrix("zone", PARTS),
    "zone_chances": Matrix("zone", SHARES),
    "zone_counts": label_counts("zone"),
    **dict.fromkeys(
        ("zone_genes", "zone_leading_genes", "zone_stability", "zone_verdicts"), by_label("zone", "zone", "gene")
    ),
    "zone_familiarity": OF_SECTIONS,
    **dict.fromkeys(("zone_number", "zone_number" + GUIDES, "zone_gene_renamings"), OF_FIT),
    MODEL: Model("zone", count="zones"),
}


def labelled(view: View, tissue: Tissue, fit: Fit, seed: int) -> Output:
    """What every method and frozen model gives. Its `method` follows the caller's sentences."""
    model, zoning, names = fit.model, fit.zoning, zone_names(fit.model.zones)
    labels = zoning.by_row(zoning.labels, -1)
    rows = _columns(labels, zoning.by_row(zoning.confidence, np.nan), zoning.reasons, names)
    lost = rows["zone_status"].value_counts().drop(REASONS[0], errors="ignore")
    listed = ", ".join(f"{count:,} with “{reason}”" for reason, count in lost.items())
    notes = [f"Some cells or spots have no zone: {listed}. They keep their places."] * bool(len(lost))
    notes += [zone_text.patternless_note(view.dataset.sections[code].name) for code in zoning.patternless]
    tables, charts, method = {"zone_counts": _counts(view, rows)}, list(CHARTS), ""
    if (labels >= 0).any():
        tables |= _gene_tables(view, tissue, fit, labels, seed)
        method = zone_text.GENES
    if (seams := zoning.embedded.seams) and len(seams.borders):
        notes.append(seam_note(len(seams.borders)))
        method += zone_text.SEAMS
    if (is_unfamiliar := zoning.reasons == UNFAMILIAR).any():
        tables["zone_familiarity"] = _familiarity(view, is_unfamiliar, labels >= 0)
    meanings = {"zone": Labelling(names)} | MEANINGS
    if model.tree is not None:
        leaves = zoning.by_row(zoning.leaves, -1)
        stabilities = fit.diagnostics.stabilities if fit.diagnostics else None
        rows = rows.assign(**(levels := level_columns(model.tree, model.zones, leaves)))
        meanings |= dict.fromkeys(levels, Detail("zone", "level"))
        meanings["zone_levels"] = Table({"label": PARTS, "within": PARTS}, derived_from=(), opaque=list(levels))
        tables["zone_levels"] = level_table(model.tree, model.zones, leaves, stabilities)
        charts[2:2] = _level_maps(model.zones, model.tree.shape[1])
    return Output(
        columns=rows,
        matrices={"zone_embedding": pd.DataFrame(zoning.by_row(zoning.logits, np.nan), columns=names, copy=False)},
        tables=tables,
        model=model.to_arrays(),
        facts={"zones": model.zones, "rows_without_zone": int(lost.sum())},
        notes=tuple(notes),
        charts=tuple(chart for chart in charts if chart.kind == "map" or len(tables.get(chart.source, ()))),
        method=method,
        meanings=meanings,
    )


def fitted(view: View, tissue: Tissue, fit: Fit, seed: int) -> Output:
    """For the default method."""
    output, checks, zones = labelled(view, tissue, fit, seed), fit.diagnostics, fit.model.zones
    assert checks is not None
    stability = pd.DataFrame({"zone": zone_names(zones), "stability": checks.stabilities[zones - 2]})
    tables = output.tables | {"zone_stability": stability, "zone_verdicts": _verdicts(stability)}
    notes, charts, radius = list(output.notes), output.charts, float(f"{checks.radius:.3g}")
    key, unit = (
        ("zone_scale_in_coordinate_units", "coordinate units") if view.microns is None else ("zone_scale_um", "µm")
    )
    if unstable := list(stability["zone"][stability["stability"] < LEAST_STABILITY]):
        notes.append(f"Most fits drew {mentions('zone', unstable)} otherwise. The tissue may support fewer zones.")
    if checks.kinds > 1:
        notes.append(zone_text.kinds_note(checks.kinds))
    if checks.choice is not None:
        notes.insert(0, zone_text.choice_note(zones, checks.choice))
        tables["zone_number"] = checks.choice.melt("zones", var_name="curve", value_name="score")
        charts = (*charts, CHOICE)
        tables["zone_number" + GUIDES] = pd.DataFrame({"label": [f"Chosen: {zones}"], "x": [zones], "y": [np.nan]})
    method = zone_text.default_method(zones, f"{radius:g} {unit}", len(fit.columns), checks.choice is not None)
    facts = output.facts | {key: radius, "zone_stability": round(float(stability["stability"].mean()), 3)}
    return replace(output, tables=tables, facts=facts, notes=tuple(notes), charts=charts, method=method + output.method)


def _gene_tables(view: View, tissue: Tissue, fit: Fit, labels: Array, seed: int) -> dict[str, pd.DataFrame]:
    rows, measured, zoning = rows_to_compare(labels, seed), np.flatnonzero(fit.columns >= 0), fit.zoning
    counts = take(zoning.embedded.scaled or tissue.counts, rows)
    if not tissue.intensities and isinstance(corrected := counts_to_analyse(view), CorrectedCounts):
        counts -= take(corrected.spilled, rows)
    batches = [] if tissue.batches is None else [tissue.batches[rows]]
    if seams := zoning.embedded.seams:
        batches.append(seams.batches[rows])
    strata, genes = crossed(strata_of(view)[rows], batches), [view.genes[column] for column in fit.columns[measured]]
    names = zone_names(fit.model.zones)
    table = zone_genes(counts[:, fit.columns[measured]], labels[rows], strata, names, genes, tissue.intensities)
    leading = table[table["rank"] <= GENES_DRAWN]
    arrows = leading["expression"].map({"high": " ↑ ", "low": " ↓ "})
    leading = leading.assign(gene=leading["gene"] + arrows + mention_each("zone", leading["zone"]))
    return {"zone_genes": table, "zone_leading_genes": leading}


def _level_maps(zones: int, finest: int) -> list[Chart]:
    sizes = {"Coarser": max(zones // 2, 2), "Finer": min(2 * zones, finest)}
    nested = "Levels are nested: each zone lies within one zone of every coarser level."
    return [
        Chart("map", f"Zone level {size}", level_column(size), caption=f"{name} than the zones. {nested}")
        for name, size in sizes.items()
        if size != zones
    ]


def _verdicts(stability: pd.DataFrame) -> pd.DataFrame:
    unstable = "unstable", "most fits from other starts drew it otherwise"
    pairs = stability.itertuples(index=False)
    return caution_table(
        "zone", [(zone, *(unstable if own < LEAST_STABILITY else ("stable", ""))) for zone, own in pairs]
    )


def _familiarity(view: View, is_unfamiliar: Array, has_zone: Array) -> pd.DataFrame:
    judged = is_unfamiliar | has_zone
    shares = pd.Series(is_unfamiliar[judged]).groupby(view.column("section").array[judged], observed=True).mean()
    rows = [
        (str(name), "unfamiliar", f"{share:.0%} of it resembles nothing that the zone model learned from")
        if share > MOST_UNFAMILIAR
        else (str(name), "ok", "")
        for name, share in shares.items()
    ]
    return caution_table("section", rows).assign(unfamiliar_share=shares.to_numpy())


def predicted(view: View, found: Prediction, names: list[str], shared_genes: int) -> Output:
    called = ~np.isnan(found.chances[:, 0])
    labels = np.where(called, found.chances.argmax(axis=1), -1)
    rows = _columns(labels, found.chances.max(axis=1), np.where(called, 0, REASONS.index("no counts")), names)
    rows["zone_source"] = pd.Categorical.from_codes(np.where(called, 0, -1), ["predicted"])
    note = zone_text.PREDICTED
    facts: dict[str, str | float | int | bool] = {"zones_predicted": True, "shared_genes": shared_genes}
    way = f"the attention network of {zone_text.SPARROW}, on neighbours borrowed from like cells of the tissue"
    if found.accuracy is not None and found.majority is not None:
        note += (
            f" For tissue cells kept out of training, {found.accuracy:.0%} of such calls were right, against "
            f"{found.majority:.0%} for naming the commonest zone. A type that the tissue lacks still gets a zone."
        )
        facts["zone_prediction_accuracy"] = round(found.accuracy, 3)
        way = "a classifier trained on tissue cells, redrawn at the dissociated cells' depth and gene efficiencies"
    return Output(
        columns=rows,
        matrices={"zone_chances": pd.DataFrame(found.chances, columns=names, copy=False)},
        tables={"zone_counts": _counts(view, rows)},
        facts=facts,
        notes=(note,),
        meanings={"zone": Labelling()} | MEANINGS,
        charts=(replace(SHARES_CHART, title="Predicted zones in each sample", caption=note),),
        method=f"Zones were predicted for dissociated cells from {shared_genes:,} shared genes by {way}.",
    )


def _columns(labels: Array, confidence: Array, reasons: Array, names: list[str]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "zone": pd.Categorical.from_codes(labels, names),
            "zone_confidence": confidence,
            "zone_status": pd.Categorical.from_codes(reasons, REASONS).remove_unused_categories(),
        }
    )


def _counts(view: View, rows: pd.DataFrame) -> pd.DataFrame:
    return counts_table(view, rows["zone"], rows["zone_confidence"], own_area=True)
