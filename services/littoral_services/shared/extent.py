"""Each row's area and number of cells, from which every density is made."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from littoral.readers.scales import VISIUM_DIAMETER
from littoral.store.dataset import NUCLEI, SPOT_PLATFORMS, SQUARE_PLATFORMS
from littoral.store.view import View
from littoral_models.analytics.structure.footprint import UM2_PER_MM2, Extent, Footprint, extent_of
from littoral_models.analytics.tissue import Labels, Omitted, Tissue
from littoral_models.errors import InputError
from littoral_models.numerics.arrays import Array
from littoral_services.shared.batches import strata_of
from littoral_services.shared.omitted import omitted_rows
from littoral_services.shared.tissue import tissue_sections

REMEDY = "Read the data with --microns-per-unit (microns_per_unit in the SDK or a sample sheet); give 1 for µm."


def has_scale(view: View) -> bool:
    return view.dataset.positions is not None and all(section.microns_per_unit for section in view.dataset.sections)


def require_scale(view: View, what: str) -> None:
    if view.dataset.positions is None:
        raise InputError("NO_POSITIONS", f"{what} need positions in tissue, and these cells have none.")
    if lacking := [section.name for section in view.dataset.sections if not section.microns_per_unit]:
        others = f" and {len(lacking) - 1} more" * (len(lacking) > 1)
        raise InputError("UNKNOWN_SCALE", f"{what} need a scale, and that of {lacking[0]}{others} is unknown. {REMEDY}")


def omitted_microns(view: View, labelling: str = "") -> Omitted | None:
    """In µm where the scale is known."""
    if (omitted := omitted_rows(view, labelling)) is None or not has_scale(view):
        return omitted
    scales = np.array([section.microns_per_unit for section in view.dataset.sections])
    return replace(omitted, positions=omitted.positions * scales[omitted.sections, None])


def rows_extent(
    view: View, tissue: Tissue | None = None, laid: Iterable[tuple[Array, Footprint]] | None = None
) -> Extent | None:
    """None where the scale is unknown. Give the `tissue` and its footprints if they are at hand."""
    if not has_scale(view):
        return None
    if tissue is None:
        sections = Labels(tissue_sections(view), tuple(section.name for section in view.dataset.sections))
        none, omitted = np.zeros((len(view.ids), 0), np.float32), omitted_microns(view, "cell_type")
        tissue = Tissue(none, (), sections, view.microns, strata_of(view), omitted=omitted)
    return extent_of(tissue, _spot_densities(view) if _are_spots(view) else None, laid)


def _spot_densities(view: View) -> Array:
    """The nuclei in each spot, over the mm² in which the reader counted them."""
    data = view.dataset
    if NUCLEI not in view.column_names:
        return np.full(len(view.ids), np.nan)
    widths = np.array([(each.spot_diameter or np.nan) * (each.microns_per_unit or np.nan) for each in data.sections])
    if data.platform == "visium":  # Space Ranger may state 65 µm for its spots; any other width is the user's
        widths[~(np.abs(widths / VISIUM_DIAMETER - 1) > 0.25)] = VISIUM_DIAMETER
    areas = widths**2 * (1 if data.platform in SQUARE_PLATFORMS else np.pi / 4) / UM2_PER_MM2
    return np.asarray(view.column(NUCLEI).to_numpy(float, na_value=np.nan) / areas[view.section_codes])


def _are_spots(view: View) -> bool:
    data = view.dataset
    has_diameter = any(section.spot_diameter for section in data.sections)
    is_mixed = data.platform in SPOT_PLATFORMS or has_diameter or "proportions" in view.matrix_names
    return is_mixed and data.boundaries is None
