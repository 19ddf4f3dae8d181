"""Files for the viewers that labs already use. Each viewer opens one section at a time, so each gets a file."""

import json
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.exports.names import NOT_IN_FILE_NAMES, storable
from littoral.exports.provenance import STATUS
from littoral.exports.spreadsheet import write_csv
from littoral.plots.colours import Palette, channels
from littoral.plots.layers import largest_part
from littoral.plots.outlines import shapes_of, stored_outlines
from littoral.plots.tissue import outlines
from littoral.store.dataset import Array
from littoral.store.pixels import pixel_affine, transformed
from littoral.store.view import View

# Where a file takes one labelling, it gets the newest of these.
AREAS = ("zone", "hub", "tumour_region", "annotation", "structure")
MOST_OWN_LABELS = 500
IMAGED_IN_MICRONS = ("merscope", "codex", "table", "spatial_feature_experiment")
log = logging.getLogger(__name__)


def write_loupe(view: View, path: Path, label: str | None = None) -> None:
    labels = _labellings(view)
    labels = labels[_chosen(labels, (), label)[:1]] if label else labels
    _by_section(view, path, ".csv", {"": partial(_write_labels, view, labels, "Barcode")})


def write_xenium_explorer(view: View, path: Path, label: str | None = None) -> None:
    labellings, palette = _labellings(view), Palette([view])

    def write(labels: pd.Series, rows: Array, file: Path) -> None:
        colours = labels.astype("string").map(palette.mapping(labels.cat.categories))
        groups = pd.DataFrame({"group": labels, "color": colours})
        _write_labels(view, groups, "cell_id", rows[labels.notna().to_numpy()[rows]], file)

    names = _chosen(labellings, (*AREAS, "cell_type"), label)
    _by_section(view, path, ".csv", {name: partial(write, labellings[name]) for name in names})


def write_geojson(view: View, path: Path, label: str | None = None) -> None:
    labellings, palette = _labellings(view), Palette([view])
    first, *others = _chosen(labellings, AREAS, label)
    names = [first, *(name for name in others if name in AREAS)]
    _by_section(
        view, path, ".geojson", {name: partial(_write_outlines, view, labellings[name], palette) for name in names}
    )


def _write_labels(view: View, labels: pd.DataFrame, id_heading: str, rows: Array, file: Path) -> None:
    write_csv(_by_own_id(view, labels, rows, id_heading), file)


def _write_outlines(view: View, labels: pd.Series, palette: Palette, rows: Array, file: Path) -> None:
    import shapely

    section, colours, features = view.section_codes[rows[0]], palette.mapping(labels.cat.categories), []
    to_pixels, measures = _to_pixels(view, section), _measures(view, str(labels.name))
    if (stored := stored_outlines(view, str(labels.name))) is not None:
        own = shapes_of(stored, view.dataset.sections[section].name)
        shapes = {name: shapely.transform(shape, to_pixels) for name, shape in own.items()}
    else:
        traced = outlines(to_pixels(view.positions[rows]), labels.cat.codes.to_numpy()[rows])
        shapes = {str(labels.cat.categories[code]): shape for code, shape in traced.items()}
    for name, shape in shapes.items():
        classification = {"name": name, "color": channels(colours[name])}
        properties = {"objectType": "annotation", "name": name, "classification": classification}
        properties |= {"measurements": measures[name]} if name in measures else {}
        features.append({"type": "Feature", "geometry": shape.__geo_interface__, "properties": properties})
    file.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def _measures(view: View, labelling: str) -> dict[str, dict[str, float]]:
    """The numbers that QuPath shows beside each structure."""
    if labelling != "structure" or "structures" not in view.table_names:
        return {}
    table = view.table("structures")
    numbers = table.select_dtypes("number").drop(columns=["x", "y", "patient", "group"], errors="ignore")
    rows = zip(table.iloc[:, 0], numbers.astype(float).to_dict("records"), strict=True)
    return {name: {key: value for key, value in row.items() if np.isfinite(value)} for name, row in rows}


def _to_pixels(view: View, code: int) -> Callable[[Array], Array]:
    """QuPath counts in the image's pixels. Positions are that already, unless they are in µm."""
    section, platform = view.dataset.sections[code], view.dataset.platform
    if (affine := pixel_affine(section, platform)) is not None:
        return lambda points: transformed(points, affine)
    unit = "µm" if section.microns_per_unit == 1 else "mm"
    problem = f"The positions of {section.name} are in {unit}, and its files do not give the image's pixel size."
    remedy = f"Read the data with --image-scale, the image's pixels in one {unit}"
    if platform in IMAGED_IN_MICRONS or unit == "mm":
        raise BadInputError("UNKNOWN_PIXELS", f"{problem} {remedy}; 1 keeps the outlines in {unit}.")
    log.warning("%s The outlines stay in µm. %s, to get pixels.", problem, remedy)
    return np.asarray


def _labellings(view: View) -> pd.DataFrame:
    """The labels that the user and analyses gave to rows, oldest first."""
    columns = view.own_labels(MOST_OWN_LABELS)
    columns |= {name: view.column(name) for step in view.steps for name in step.stored.added_columns}
    labels = {name: values.astype("category") for name, values in columns.items() if values.dtype.kind == "O"}
    if "proportions" in view.matrix_names and "dominant_state" not in labels:
        labels["dominant_state"] = largest_part(view.matrix("proportions"))
    labels = {name: values for name, values in labels.items() if not name.endswith(STATUS)}
    if not labels:
        raise BadInputError(
            "NO_LABELS", "This result gives its rows no labels. Export a result with zones, hubs or cell types."
        )
    return pd.DataFrame(labels)


def _chosen(labellings: pd.DataFrame, preferred: tuple[str, ...], label: str | None) -> list[str]:
    """The one that was asked for; or else all, with the newest of the preferred first."""
    if label and label not in labellings:
        raise BadInputError("UNKNOWN_NAME", f"No labelling is named {label!r}. There are: {', '.join(labellings)}.")
    first = label or ([name for name in labellings if name in preferred] or list(labellings))[-1]
    aside = ("zone_level_", "nearest_structure")
    others = [name for name in labellings if not name.endswith("runner_up") and not name.startswith(aside)]
    return [first, *(name for name in others if not label and name != first)]


def _by_own_id(view: View, frame: pd.DataFrame, rows: Array, heading: str) -> pd.DataFrame:
    """A viewer knows the instrument's ids, not those that were made unique across sections."""
    ids = view.ids.to_series()
    if "original_id" in view.column_names:
        ids = ids.mask(view.column("original_id").notna(), view.column("original_id").astype(object))
    return frame.set_axis(pd.Index(ids, name=heading)).iloc[rows]


def _by_section(view: View, path: Path, suffix: str, writers: dict[str, Callable[[Array, Path], None]]) -> None:
    """By labelling. In a folder the first is SECTION, and each other is SECTION.LABELLING."""
    names, (first, *others) = [section.name for section in view.dataset.sections], writers
    if path.suffix.lower() != suffix:
        path.mkdir()
        files = [(labelling, at) for labelling in writers for at in range(len(names))]
        stems = (names[at] if labelling == first else f"{names[at]}.{labelling}" for labelling, at in files)
        for (labelling, at), stem in zip(files, storable(stems, NOT_IN_FILE_NAMES), strict=True):
            writers[labelling](np.flatnonzero(view.section_codes == at), path / f"{stem}{suffix}")
    elif len(names) == 1:
        writers[first](np.arange(len(view.ids)), path)
        if others:
            log.info("One file holds one labelling: %s. For %s, give a folder or a label.", first, ", ".join(others))
    else:
        raise BadInputError(
            "MANY_SECTIONS",
            f"Each of the {len(names)} sections needs its own file. Give a folder instead of {path.name}, "
            "and name the format.",
        )
