"""Imaged cells beside the proportions of the same tissue."""

import numpy as np
import pandas as pd

from littoral.readers.tables import numbers_of
from littoral.store.meanings import OF_FIT, SHARES, STATES, Matrix, Table
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mentions
from littoral.store.view import View
from littoral.v1 import validation_pb2 as messages
from littoral_models.analytics.validation import imaging, registration
from littoral_models.analytics.validation.information import label_agreement
from littoral_models.deconvolution.interface import UNASSIGNED
from littoral_models.errors import InputError
from littoral_services.analytics import selection
from littoral_services.runtime.context import Context


def compare_imaging(request: messages.CompareImagingRequest, context: Context) -> Output:
    view, cells = context.open(request.source), context.open(request.cells)
    names = [section.name for section in view.dataset.sections]
    if len(cells.dataset.sections) > 1 or (len(names) > 1 and not request.section):
        raise InputError("MANY_SECTIONS", "Give one section of cells, and name the section of spots that it shows.")
    code = names.index(selection.known("section", [request.section or names[0]], names)[0])
    selection.require_proportions(view)
    # This scores the fit, so a state that it wrongly calls absent must count.
    section, shares = view.dataset.sections[code], view.matrix("proportions").drop(columns=UNASSIGNED, errors="ignore")
    if not (diameter := request.diameter or section.spot_diameter):
        raise InputError("NO_DIAMETER", "The data does not say how wide its spots are. Give their diameter.")
    types = selection.labels_of(cells, request.label or selection.first_column(cells, ["cell_type"]))
    table = context.optional_table(request.type_states)
    renaming = {} if table is None else dict(_columns(table, "cell_type", "state").dropna().to_numpy(str))
    states = imaging.states_of(pd.Series(types), list(shares), renaming)
    context.monitor.report("Registering")
    transform, inside = _register(request, context, code), view.section_codes == code
    under = imaging.assign_cells(
        np.where(inside[:, None], view.positions, np.nan), transform.apply(cells.positions), diameter
    )
    found = imaging.compare(shares, under, states, request.max_unannotated)
    tables = {
        "imaging_states": found.states,
        "imaging_transform": pd.DataFrame(transform.matrix, columns=["x", "y", "offset"]),
    }
    facts: dict[str, str | float | int | bool] = {"registration": transform.method}
    facts["spots_compared"] = int(found.rows["imaging_jsd"].count())
    facts |= {name: float(found.rows[f"imaging_{name}"].mean()) for name in ("rmse", "jsd")}
    notes = []
    if transform.error is not None:
        facts["registration_error_in_spots"] = transform.error / diameter
        if transform.error > diameter / 2:
            notes.append("The registration is out by more than a spot's radius, so trust regions rather than spots.")
    if left_out := [state for state in shares if state not in found.imaged]:
        notes.append(f"No imaged type stands for {mentions(STATES, left_out)}; the other proportions were rescaled.")
    if "hub" in view.column_names:
        hubs = selection.labels_of(view, "hub")
        tables["imaging_regions"] = imaging.by_region(found, np.asarray(hubs))
        if "zone" in cells.column_names:
            pairs = np.c_[np.r_[hubs.codes, -1][under], selection.labels_of(cells, "zone").codes]
            facts["hub_zone_agreement"] = label_agreement(*pairs[(pairs >= 0).all(axis=1)].T)
    return Output(
        columns=found.rows,
        matrices={"imaged_proportions": found.imaged},
        tables=tables,
        meanings={
            "imaged_proportions": Matrix(STATES, SHARES),
            "imaging_states": Table({"state": STATES}),
            "imaging_regions": Table({"region": "hub", "state": STATES}),
            "imaging_transform": OF_FIT,
        },
        facts=facts,
        notes=tuple(notes),
        charts=(
            Chart(
                "bars",
                "Agreement with imaging",
                "imaging_states",
                "state",
                "pearson",
                caption="Correlation over spots.",
            ),
            Chart("map", "Imaged proportions", "imaged_proportions", caption="Shares of the cells under each spot."),
            Chart("map", "Disagreement with imaging", "imaging_jsd", caption="Zero where both give the same shares."),
        ),
        method=f"Imaged cells were registered to the spots ({transform.method}) and counted under each. Their shares "
        "were compared with the estimated proportions by Pearson's r, RMSE and Jensen–Shannon divergence.",
    )


def _columns(table: pd.DataFrame, *names: str) -> pd.DataFrame:
    table = table.rename(columns=lambda name: str(name).strip().casefold())
    return table[selection.known("column", names, table.columns)]


def _register(request: messages.CompareImagingRequest, context: Context, section: int) -> registration.Registration:
    if request.landmarks.id and request.affine:
        raise InputError("BAD_OPTION", "Give landmarks or an affine transform, not both.")
    if request.affine:
        return registration.from_numbers(np.array(request.affine))
    if request.landmarks.id:
        table = _columns(context.table(request.landmarks), "cell_x", "cell_y", "spot_x", "spot_y")
        points = table.apply(numbers_of).to_numpy(float)
        return registration.from_landmarks(points[:, :2], points[:, 2:])
    cells, spots = _picture(context.open(request.cells), 0), _picture(context.open(request.source), section)
    return registration.from_images(cells, spots, request.seed)


def _picture(view: View, section: int) -> registration.Picture:
    if (image := view.dataset.sections[section].image) is None:
        raise InputError("NO_IMAGE", "SIFT needs an image of both sections. Give landmarks or an affine transform.")
    return registration.Picture(image.pixels, image.scale, view.positions[view.section_codes == section])
