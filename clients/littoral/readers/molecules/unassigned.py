"""The molecules that lie in no cell, as the tables and charts of their data."""

from dataclasses import replace

import pandas as pd

from littoral.store.cautions import Rank, caution_table
from littoral.store.meanings import SECTION, Table
from littoral.store.output import Chart, Output

CHARTS = (
    Chart(
        "scatter",
        "Molecules in no cell, by gene",
        "molecules_by_gene",
        "molecules",
        "share",
        group=SECTION,
        caption="A gene far above the others lies in processes or in cells that the segmentation missed.",
    ),
    Chart(
        "scatter",
        "Molecules in no cell, by place",
        "molecules_by_place",
        "x",
        "y",
        "share",
        SECTION,
        caption="Squares of 50 µm, with y upward. A high share within the tissue marks cells that were missed.",
    ),
)


def with_unassigned(output: Output) -> Output:
    assert output.dataset
    found = {section.name: section.unassigned for section in output.dataset.sections if section.unassigned}
    if not found:
        return output
    tables = {
        f"molecules_by_{part.removesuffix('s')}": pd.concat(own, names=[SECTION]).reset_index(SECTION)
        for part in ("genes", "places")
        if (own := {name: getattr(each, part) for name, each in found.items() if len(getattr(each, part))})
    }
    if doubts := [(name, "incomplete", each.doubt) for name, each in found.items() if each.doubt]:
        tables["molecule_checks"] = caution_table(SECTION, doubts, Rank.SERIOUS)
    genes = tables["molecules_by_gene"]
    return replace(
        output,
        tables=tables,
        facts={"share_in_no_cell": float(genes["unassigned"].sum() / max(1, genes["molecules"].sum()))},
        charts=tuple(chart for chart in CHARTS if chart.source in tables),
        meanings=dict.fromkeys(tables, Table(basis="sections", derived_from=())),
    )
