"""Genes, states or labels summarised by a labelling, as a table and the chart that draws it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.plots.layers import Layer
from littoral.store.dataset import Array
from littoral.store.output import Chart
from littoral.store.view import View

FOR_LABELS, FOR_NUMBERS = ("stacked", "heatmap", "sankey"), ("dots", "heatmap", "stacked", "violins", "points")
NAME = " "  # the heading of the layers' names, which need none


def summarise(
    view: View, layers: Sequence[Layer], by: Layer, rows: Array, kind: str | None
) -> tuple[Chart, pd.DataFrame]:
    rows = rows[np.isfinite(by.values[rows])]
    groups = _labels(by, rows).rename(f"{by.name} ")  # the space keeps it apart from every other heading
    is_labels = any(layer.legend is not None for layer in layers)
    if is_labels and len(layers) > 1:
        raise BadInputError("BAD_OPTION", "Summarise one labelling at a time, or any number of genes and states.")
    if kind not in (None, *(kinds := FOR_LABELS if is_labels else FOR_NUMBERS)):
        raise BadInputError("BAD_OPTION", f"These cannot be drawn as {kind}. The kinds are: {', '.join(kinds)}.")
    if is_labels:
        return _cross_table(_labels(layers[0], rows), groups, kind or "stacked")
    values = pd.DataFrame({layer.name: layer.values[rows] for layer in layers})
    units = {layer.unit for layer in layers}
    unit = (units.pop() if len(units) == 1 else "") or "Value"
    replicates = view.column("patient" if "patient" in view.column_names else "section").iloc[rows]
    replicates = replicates.reset_index(drop=True)
    kind = kind or _usual_kind(layers, values, groups, replicates)
    by_name = str(groups.name)
    if kind == "violins":
        table = values.assign(**{by_name: groups}).melt(by_name, var_name=NAME, value_name=unit)
        return Chart("violins", "", "", by_name, unit, value=NAME), table
    if kind == "points":
        means = values.groupby([groups, replicates], observed=True).mean()
        table = means.melt(var_name=NAME, value_name=unit, ignore_index=False).reset_index()
        caption = f"Each point is one {replicates.name}'s mean. Bars are the points' mean."
        return Chart("points", "", "", by_name, unit, value=NAME, caption=caption), table
    means = values.groupby(groups, observed=True).mean()
    if kind == "stacked":
        table = means.melt(var_name=NAME, value_name=unit, ignore_index=False).reset_index()
        return Chart("stacked", "", "", by_name, unit, group=NAME), table
    # Genes differ so much in level that one scale would show only the highest.
    is_scaled = len(layers) > 1 and len(means) > 2 and all(layer.is_gene for layer in layers)
    name = "gene" if layers[0].is_gene else NAME
    value = "Mean, scaled for each gene" if is_scaled else f"Mean {unit.lower()}"
    means = (means - means.min()) / (means.max() - means.min()).replace(0, 1) if is_scaled else means
    table = means.melt(var_name=name, value_name=value, ignore_index=False).reset_index()
    detected = (values > 0).where(values.notna()).astype(float).groupby(groups, observed=True).mean()
    table["share_detected"] = detected.melt()["value"]
    caption = f"{unit}." * is_scaled
    if kind == "heatmap":
        return Chart("heatmap", "", "", name, by_name, value, caption=caption), table
    return Chart("dots", "", "", name, by_name, value, size="share_detected", caption=caption), table


def _usual_kind(layers: Sequence[Layer], values: pd.DataFrame, groups: pd.Series, replicates: pd.Series) -> str:
    # Where each patient has one label, patients are the observations, and spots would overstate the evidence.
    if replicates.nunique() > groups.nunique() and groups.groupby(replicates, observed=True).nunique().max() == 1:
        return "points"
    if len(layers) == 1:
        return "violins"
    if all(layer.is_share for layer in layers):
        return "stacked" if np.allclose(values.dropna().sum(axis=1), 1, atol=1e-3) else "violins"
    return "dots" if all(layer.is_gene for layer in layers) else "heatmap"


def _labels(layer: Layer, rows: Array) -> pd.Series:
    codes = np.nan_to_num(layer.values[rows], nan=-1).astype(int)
    return pd.Series(pd.Categorical.from_codes(codes, list(layer.legend or ())), name=layer.name)


def _cross_table(labels: pd.Series, groups: pd.Series, kind: str) -> tuple[Chart, pd.DataFrame]:
    name, by_name = str(labels.name), str(groups.name)
    table = labels.groupby([groups, labels], observed=False).size().rename("number").reset_index()
    table["share"] = table["number"] / table.groupby(by_name, observed=False)["number"].transform("sum")
    charts = {
        "stacked": Chart("stacked", "", "", by_name, "share", group=name),
        "heatmap": Chart("heatmap", "", "", name, by_name, "share"),
        "sankey": Chart("sankey", "", "", by_name, name, "number"),
    }
    return charts[kind], table.dropna()
