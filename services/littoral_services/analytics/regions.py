"""The tumour's core, margin and stroma."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.store.meanings import DENSITIES, FRACTION, FULL_COUNT, Labelling, Meaning, Table
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mentions
from littoral.v1 import structure_pb2 as messages
from littoral.v1.options_pb2 import PRESET_PUBLISHED
from littoral_models.analytics.structure import composition, margins, regions
from littoral_models.analytics.tissue import Tissue
from littoral_models.deconvolution.interface import UNASSIGNED
from littoral_models.errors import InputError
from littoral_models.monitor import Monitor
from littoral_models.numerics.arrays import Array
from littoral_services.analytics.presence import has_calls, malignant_rows
from littoral_services.analytics.scene import Scene
from littoral_services.runtime.context import Context

TUMOUR_NAME = re.compile(r"tumou?r|cancer|carcinoma|malignant|(?<![a-z])[dl]cis", re.IGNORECASE)
NOT_TUMOUR_NAME = re.compile(
    r"associated|infiltrat|adjacent|fibro|strom|macroph|\bno[nt]|peri|pre-?malig", re.IGNORECASE
)


def find_regions(request: messages.FindRegionsRequest, context: Context) -> Output:
    scene = Scene(context.open(request.source), request.label, request.by, named=request.tumour_states)
    scene.require_one_scale()
    is_called = not request.tumour_states and not request.label and has_calls(scene.view)
    if is_called and not malignant_rows(scene.view).any():
        raise InputError("NO_TUMOUR", "copy_number called nothing malignant. To go on, name the tumour states.")
    is_published, margin = request.preset == PRESET_PUBLISHED, scene.distance(request.margin_um)
    tumour, notes = _called(request, scene) if is_called else _named(request, scene)
    widest = scene.length_of(regions.MARGIN_MICRONS)
    usual = regions.TUMOUR_SHARE if is_published else margins.TUMOUR_SHARE
    threshold = request.tumour_share if request.HasField("tumour_share") else usual
    found = (
        _by_hub(scene, tumour, threshold, margin or widest)
        if is_published
        else _by_row(scene, tumour, threshold, margin, widest, context)
    )
    if not scene.in_microns:
        notes.append(
            f"The scale is unknown, so the margin was set from the spacing, at {found.facts['margin']:.4g} units."
        )
    method = "Tumour was what copy number found malignant. " * is_called + found.method
    facts = found.facts | {"distance_unit": scene.unit}
    return replace(found, facts=facts, notes=(*notes, *found.notes), meanings=_meanings(scene), method=method)


def _called(request: messages.FindRegionsRequest, scene: Scene) -> tuple[Array, list[str]]:
    """The calls allow for a tumour that is thin in much stroma. A threshold on the share needs the share itself."""
    if scene.tissue.types is None and (request.HasField("tumour_share") or request.preset == PRESET_PUBLISHED):
        tumour = scene.view.column("malignant_share").fillna(0)
    else:
        tumour = malignant_rows(scene.view)
    return np.asarray(tumour, float), ["What copy_number found malignant was taken for tumour."]


def _named(request: messages.FindRegionsRequest, scene: Scene) -> tuple[Array, list[str]]:
    tissue = scene.tissue
    states = list(request.tumour_states) or _named_like_tumour(tissue)
    if not states:
        raise InputError("NO_TUMOUR", f"Name the tumour states. The states are: {', '.join(tissue.states)}.")
    taken = (
        f"By their names, these were taken for tumour: {mentions(scene.labelling, states)}. If they hold normal "
        "epithelium too, run copy_number first."
    )
    return _tumour_share(tissue, states), [] if request.tumour_states else [taken]


def _named_like_tumour(tissue: Tissue) -> list[str]:
    return [name for name in tissue.states if TUMOUR_NAME.search(name) and not NOT_TUMOUR_NAME.search(name)]


def tumour_distances(scene: Scene, states: Sequence[str], by: str, monitor: Monitor) -> tuple[Array, list[str]]:
    """For another analysis: each row's distance from the tumour's border, at most zero inside it, and notes.

    A border that find_regions traced stands, unless `states` are named. They may also be labels of the column `by`.
    """
    view, request = scene.view, messages.FindRegionsRequest(tumour_states=states)
    if not states and "tumour_band" in view.column_names:
        distances = view.column("tumour_distance").to_numpy(float)
        return np.where(view.column("tumour_region") == regions.REGIONS[0], np.fmin(distances, 0), distances), []
    scenes = [scene, *([replace(scene, label=by)] if by in view.column_names and by != scene.labelling else [])]
    if states:
        tumour, notes = _named(request, next((s for s in scenes if set(states) <= {*s.optional_tissue.states}), scene))
    elif has_calls(view):
        tumour, notes = (
            np.asarray(malignant_rows(view), float),
            ["What copy_number found malignant was taken for tumour."],
        )
    elif named := [each for each in scenes if _named_like_tumour(each.optional_tissue)]:
        tumour, notes = _named(request, named[0])
    else:
        return np.full(len(view.ids), np.nan), ["No tumour is known, so distances to it are empty. Name tumour_states."]
    try:
        found = margins.find_margins(
            scene.optional_tissue, tumour, margins.TUMOUR_SHARE, None, regions.MARGIN_MICRONS, monitor
        )
    except InputError:
        return np.full(len(view.ids), np.nan), [*notes, "No place is mostly tumour, so distances to it are empty."]
    return np.where(found.inside, np.fmin(found.distances, 0), found.distances), notes


def _meanings(scene: Scene) -> dict[str, Meaning]:
    counted = {"rows": FULL_COUNT, "share": FRACTION} | DENSITIES
    return {
        "tumour_band": Labelling(),
        "tumour_region": Labelling(),
        "tumour_border": Table(basis="sections", derived_from=()),
        "tumour_bands": Table({"band": "tumour_band", "state": scene.labelling}),
        "tumour_band_frequency": Table({"section": "section", "band": "tumour_band"} | counted),
        "tumour_region_frequency": Table({"section": "section", "region": "tumour_region"} | counted),
        "tumour_profiles": Table({"state": scene.labelling}),
        "tumour_regions": Table({"hub": scene.region_column or "tumour_region", "region": "tumour_region"}),
    }


def _tumour_share(tissue: Tissue, states: list[str]) -> Array:
    """A fit whose markers lack a tumour state leaves the tumour unassigned, so that share may be named too."""
    share = np.zeros(len(tissue.shares))
    if UNASSIGNED in states and tissue.unassigned is not None:
        share, states = share + tissue.unassigned, [name for name in states if name != UNASSIGNED]
    return share + tissue.shares[:, tissue.named(states)].sum(axis=1) if states else share


def _by_row(
    scene: Scene, tumour: Array, threshold: float, given: float | None, widest: float, context: Context
) -> Output:
    tissue = scene.tissue
    found = margins.find_margins(tissue, tumour, threshold, given, widest, context.monitor)
    margin = found.margin
    # Lines are drawn over the data's own coordinates.
    scales = {each.name: each.microns_per_unit if scene.in_microns else 1 for each in scene.view.dataset.sections}
    found.border[["x", "y"]] = found.border[["x", "y"]].div(found.border["section"].map(scales).astype(float), axis=0)
    tables = {
        "tumour_border": found.border,
        "tumour_bands": composition.composition(tissue, found.bands, "band", scene.extent),
        "tumour_band_frequency": composition.frequency(found.bands, scene.sections, "band", extent=scene.extent),
        "tumour_region_frequency": composition.frequency(found.regions, scene.sections, extent=scene.extent),
        "tumour_profiles": margins.composition_by_distance(tissue, found.distances, margin),
        "tumour_regions": margins.locate_hubs(found, scene.regions or found.regions, tumour),
    }
    borderless = np.unique(scene.sections.codes[(found.bands.codes >= 0) & np.isnan(found.distances)])
    names = mentions("section", (scene.sections.names[code] for code in borderless))
    band = f"The margin reaches {margin:.4g} {scene.unit} to each side of the tumour's border."
    signed = f"In {scene.unit}: negative inside the tumour, and positive outside it."
    charts = [
        Chart("map", "Tumour, margin and stroma", "tumour_band", caption=band),
        Chart("map", "Distance from the tumour's border", "tumour_distance", caption=signed),
        Chart("stacked", "What each band holds", "tumour_bands", "band", "share", group="state"),
    ]
    if len(tables["tumour_profiles"]):
        title = "Across the tumour's border"
        charts.append(Chart("lines", title, "tumour_profiles", "distance", "share", group="state", caption=signed))
    return Output(
        columns=pd.DataFrame(
            {
                "tumour_band": found.bands.column(),
                "tumour_distance": found.distances,
                "tumour_region": found.regions.column(),
            }
        ),
        tables=tables,
        facts={"margin": margin},
        notes=(f"Tissue that is all tumour or all stroma has no border, and so no distances: {names}.",) * bool(names),
        charts=tuple(charts),
        method=f"The tumour's border was the {threshold:.0%} contour of its Gaussian-smoothed share of the cells. "
        f"Spots or cells within {margin:.4g} {scene.unit} of it, on either side, were margin; deeper ones were core, "
        "and the others stroma.",
    )


def _by_hub(scene: Scene, tumour: Array, threshold: float, margin: float) -> Output:
    found = regions.find_regions(scene.tissue, scene.required_regions, tumour, margin, threshold)
    caption = f"Each hub's mean distance to the nearest intratumoral place, in {scene.unit}."
    return Output(
        columns=pd.DataFrame({"tumour_region": found.labels.column(), "tumour_distance": found.distances}),
        tables={
            "tumour_regions": found.hubs,
            "tumour_region_frequency": composition.frequency(found.labels, scene.sections, extent=scene.extent),
        },
        facts={"margin": margin},
        charts=(
            Chart("map", "Tumour, margin and stroma", "tumour_region", caption="Each hub takes one region as a whole."),
            Chart(
                "bars", "Distance from the tumour", "tumour_regions", "hub", "distance", "", "region", caption=caption
            ),
        ),
        method=f"Hubs with over {threshold:.0%} tumour were intratumoral (He et al. 2024). Others were "
        f"peritumoral if on average within {margin:.4g} {scene.unit} of these in their section, and else stromal.",
    )
