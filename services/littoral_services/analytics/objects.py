"""Separate structures: follicles, ducts, nests and lymphoid aggregates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import shapely

from littoral.store.cautions import Rank, caution_table
from littoral.store.meanings import KEY, OF_SECTIONS, SHARES, STATES, Detail, Labelling, Matrix, Meaning, Table
from littoral.store.output import OUTLINES, Chart, Output, beside
from littoral.store.placeholders import mentions
from littoral.store.view import View
from littoral.v1 import structure_pb2 as messages
from littoral_models.analytics.status import status_of
from littoral_models.analytics.structure import composition, lymphoid, objects
from littoral_models.analytics.structure.footprint import UM2_PER_MM2, Extent, footprints
from littoral_models.analytics.structure.patches import Evidence
from littoral_models.analytics.tissue import Labels
from littoral_models.errors import InputError
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.statistics import ratio
from littoral_services.analytics import selection
from littoral_services.analytics.lymphocytes import lymphocytes_of
from littoral_services.analytics.regions import tumour_distances
from littoral_services.analytics.scene import Scene
from littoral_services.runtime.context import Context
from littoral_services.shared import labellings
from littoral_services.shared.extent import require_scale, rows_extent

NAMES_OF_STATES = (STATES, "state")
PART_COLUMNS = ("mixed_area_um2", "b_area_um2", "t_area_um2", "germinal_centre_area_um2")
SCATTERED = 0.5  # with less of a label than this in its structures, they do not describe it
METHOD = (
    "Structures were the connected areas in which the Gaussian-smoothed share of {} exceeded {}. Areas exclude holes "
    "in the tissue. Among cells, a structure had to stand out from the rest of its section by more than chance, and "
    "two that only a narrow neck joined were counted apart."
)


@dataclass(frozen=True)
class Sought:
    finder: objects.Finder
    shares: Array  # of what is sought, in each row
    name: str  # with placeholders
    notes: Sequence[str] = ()
    parts: Labels | None = None


def check_find_structures(request: messages.FindStructuresRequest, context: Context) -> None:
    view = context.open(request.source)
    require_scale(view, "Structures")
    if request.of and (request.b_states or request.t_states):
        raise InputError("BAD_OPTION", "b_states and t_states are for lymphoid aggregates. Leave out `of`, or them.")
    if request.by and not request.of:
        known = ", ".join(labellings.labels_of(view, _by(view, request))[:20])
        raise InputError("BAD_OPTION", f"Say with --of which label of {request.by} to find. It has: {known}.")


def find_structures(request: messages.FindStructuresRequest, context: Context) -> Output:
    check_find_structures(request, context)
    view = context.open(request.source)
    named = [*request.of, *request.b_states, *request.t_states, *request.tumour_states]
    scene, by = Scene(view, request.label, named=named), _by(view, request)
    scene = scene if scene.labelling or by == STATES else replace(scene, label=by)
    tissue = scene.optional_tissue
    laid = list(footprints(tissue))
    extent = rows_extent(view, tissue, laid)
    assert extent is not None
    if not laid:
        raise InputError("NO_POSITIONS", "No section has four rows at different positions. Check the coordinates.")
    sought = _label(scene, by, request) if request.of else _aggregates(scene, request, extent)
    found = objects.find_structures(tissue, laid, sought.finder, context.monitor)
    tumour, tumour_notes = tumour_distances(scene, request.tumour_states, by, context.monitor)

    table = _measures(scene, found, sought, extent, tumour)
    declared = [name if name in ("structure", "section", "patient", "group") else KEY for name in table]
    shares = ratio(composition.amounts(tissue, found.labels), composition.region_sizes(tissue, found.labels))
    table = beside(table, pd.DataFrame(shares, columns=list(tissue.states)))
    summary = _summary(scene, found, extent)
    tables = {
        "structures": table,
        "structure_summary": summary,
        "structure_composition": composition.composition(tissue, found.labels, "structure", _within(found, extent)),
        f"structure{OUTLINES}": _outlines(scene, found),
    }
    meanings: dict[str, Meaning] = {
        "structure": Labelling(found.labels.names),
        "nearest_structure": Detail("structure", "labels"),
        "structure_status": Detail("structure", "status"),
        "structure_distance": Detail("structure", "score"),
        "structure_part": Labelling(),
        "structures": Table(
            dict(zip(table, declared, strict=False)),
            "sections",
            headings=Matrix(scene.labelling, SHARES) if tissue.states else None,
        ),
        "structure_summary": replace(OF_SECTIONS, columns={"section": "section"}, derived_from=("structure",)),
        "structure_composition": Table({"structure": "structure", "state": scene.labelling}),
        f"structure{OUTLINES}": Table({"structure": "structure", "section": "section"}, "sections", ()),
        "structure_checks": OF_SECTIONS,
    }
    reasons = {"outside the tissue": scene.sections.codes < 0, "no position": tissue.placed < 0}
    reasons |= {
        "too few rows to outline": np.isnan(found.levels),
        "no structure in its section": found.nearest.codes < 0,
    }
    columns = {
        "structure": found.labels.column(),
        "structure_distance": found.distances,
        "nearest_structure": found.nearest.column(),
        **({} if sought.parts is None else {"structure_part": _parts(found, sought.parts).column()}),
        "structure_status": status_of(reasons),
    }
    inside = float(ratio(sought.shares[found.labels.codes >= 0].sum(), sought.shares.sum(), 0))
    notes = [*sought.notes, *tumour_notes, *scene.absence_notes]
    if not len(table):
        notes.append(f"No structure of {sought.name} was found. Lower min_share or min_size to look for fainter ones.")
    elif request.of and inside < SCATTERED:
        reason = f"only {inside:.0%} of what was sought lies in them, and the rest is scattered"
        tables["structure_checks"] = caution_table("structure", [("", "partial", reason)], Rank.MINOR)
    level = f"{request.min_share:.0%}" if request.min_share else "the level that described each section best"
    return Output(
        columns=pd.DataFrame(columns),
        tables=tables,
        meanings=meanings,
        facts={
            "structures": len(table),
            "structures_per_mm2": len(table) / float(extent.areas.sum()),
            "share_in_structures": inside,
        },
        notes=tuple(notes),
        charts=_charts(sought, len(table), bool(tissue.states)),
        method=METHOD.format(" or ".join(request.of) or "B and T cells", level),
    )


def _by(view: View, request: messages.FindStructuresRequest) -> str:
    if request.by in NAMES_OF_STATES and request.by not in view.column_names:
        selection.require_proportions(view)
        return STATES
    if request.by or not request.of:
        return request.by
    usual = Scene(view, request.label)
    if set(request.of) <= set(usual.optional_tissue.states):
        return usual.labelling
    return labellings.labelling_with(request.of, labellings.all_labellings(view), "Give --by")


def _label(scene: Scene, by: str, request: messages.FindStructuresRequest) -> Sought:
    own = scene if by == scene.labelling else replace(scene, label="" if by == STATES else by)
    tissue = own.tissue
    shares, is_known = tissue.shares[:, tissue.named(request.of)].sum(axis=1).clip(0, 1), tissue.analysed
    if by != STATES:  # undrawn tissue is no part of a drawn region
        is_known = is_known | ~selection.regions_of(scene.view, by).isna()
    padding = (0, len(scene.optional_tissue.whole.points) - len(shares))
    evidence = Evidence(np.pad(shares, padding).astype(float), np.pad(is_known, padding, constant_values=1) * 1.0)
    finder = objects.label_finder(evidence, request.min_share or None, request.min_size or None)
    return Sought(finder, shares, mentions(by, request.of, " or "))


def _aggregates(scene: Scene, request: messages.FindStructuresRequest, extent: Extent) -> Sought:
    are_spots = bool((extent.cells[extent.areas > 0] != 1).any())
    found, notes = lymphocytes_of(scene, request.b_states, request.t_states, are_spots)
    finder, parts = lymphoid.aggregate_finder(found, request.min_share or None, request.min_size or None)
    return Sought(finder, (found.b + found.t)[: len(extent.areas)], "lymphocytes", notes, parts)


def _parts(found: objects.Structures, parts: Labels) -> Labels:
    return replace(parts, codes=parts.codes[: len(found.distances)])


def _within(found: objects.Structures, extent: Extent) -> Extent:
    """With each structure's rows sharing the area of its outline."""
    codes = found.labels.codes + 1
    scales = ratio(np.r_[0, found.areas] / UM2_PER_MM2, np.bincount(codes, extent.areas, len(found.areas) + 1), 0)
    return replace(extent, areas=extent.areas * scales[codes])


def _measures(scene: Scene, found: objects.Structures, sought: Sought, extent: Extent, tumour: Array) -> pd.DataFrame:
    view, count, within = scene.view, len(found.labels), _within(found, extent)
    rows = pd.DataFrame({"rows": 1, "share": sought.shares, "tumour": tumour})
    rows = rows.assign(**{name: view.column(name).array for name in ("patient", "group") if name in view.column_names})
    groups = rows.groupby(found.labels.column(), observed=False)
    table = pd.DataFrame({"structure": found.labels.names, "section": np.array(scene.sections.names)[found.sections]})
    for name in rows.columns.intersection(["patient", "group"]):
        table[name] = groups[name].first().array
    table[["x", "y"]] = shapely.get_coordinates(shapely.centroid(found.shapes)) / _scales(scene, found)[:, None]
    table = pd.concat([table, found.measures()], axis=1)
    table["rows"], table["sought_share"] = groups["rows"].sum().to_numpy(), groups["share"].mean().to_numpy(float)
    if np.isfinite(extent.cells[extent.areas > 0]).any():
        table["cells_per_mm2"] = (
            UM2_PER_MM2 * extent.cells_by(partial(composition.sums, regions=found.labels)) / found.areas
        )
    table["tumour_distance_um"] = groups["tumour"].min().clip(lower=0).to_numpy()
    if sought.parts is not None:
        codes = _parts(found, sought.parts).codes
        for code, name in enumerate(PART_COLUMNS):
            table[name] = UM2_PER_MM2 * composition.sums(within.areas * (codes == code), found.labels)
        _, b, t, centre = (table[name].to_numpy() > 0 for name in PART_COLUMNS)
        kinds = {"germinal centre": centre, "B and T parts": b & t, "B cells": b, "T cells": t}
        table.insert(2, "kind", np.select([*kinds.values()], [*kinds], "mixed") if count else [])
    return table


def _scales(scene: Scene, found: objects.Structures) -> Array:
    return np.array([section.microns_per_unit for section in scene.view.dataset.sections], float)[found.sections]


def _outlines(scene: Scene, found: objects.Structures) -> pd.DataFrame:
    """In the data's own coordinates."""
    table = found.vertices()
    owners = table["structure"].to_numpy()
    table[["x", "y"]] = table[["x", "y"]].div(_scales(scene, found)[owners], axis=0)
    table["structure"] = replace(found.labels, codes=owners).column()
    table.insert(1, "section", replace(scene.sections, codes=found.sections[owners]).column())
    return table


def _summary(scene: Scene, found: objects.Structures, extent: Extent) -> pd.DataFrame:
    table = objects.burden(found.labels.codes, found.areas, extent.areas, scene.sections)
    levels = pd.Series(found.levels).groupby(scene.sections.column(), observed=False).median().to_numpy()
    table.insert(0, "section", scene.sections.names)
    return table.assign(structures=table["structures"].round().astype(int), min_share=levels)


def _charts(sought: Sought, count: int, has_states: bool) -> tuple[Chart, ...]:
    signed = "In µm: negative inside a structure, and positive outside it."
    charts = [Chart("map", f"Structures of {sought.name}", "structure", caption="Each colour is one separate object.")]
    if count and sought.parts is not None:
        caption = "A mixed part is one in which neither B nor T cells clearly prevail."
        charts.append(Chart("map", "Parts of the lymphoid aggregates", "structure_part", caption=caption))
    if count:
        charts.append(Chart("map", "Distance from the nearest structure's edge", "structure_distance", caption=signed))
        charts.append(Chart("bars", "Area of each structure", "structures", "structure", "area_um2"))
    if count and has_states:
        title = "What each structure holds"
        charts.append(Chart("stacked", title, "structure_composition", "structure", "share", group="state"))
    return tuple(charts)
