"""Gates on protein markers: the user's, and a result's."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.store.meanings import OF_FIT
from littoral.store.output import Chart, Output
from littoral.store.view import View
from littoral_models.cells.annotation import Gating
from littoral_models.cells.protein.annotation import Stained
from littoral_models.cells.protein.gates import POSITIVE, positive_names
from littoral_models.errors import InputError, unknown_name
from littoral_models.numerics.arrays import Array, indicator
from littoral_models.numerics.statistics import ratio
from littoral_services.shared.genes import gene_index

GATES = "marker_gates"
CHART = Chart(
    "heatmap",
    "Cells above each marker's gate",
    GATES,
    "gene",
    "batch",
    "share_positive",
    caption="The share of cells that are positive. Check a surprising one against the image, and set its gate.",
)
METHOD = "Each marker was gated at Otsu's (1979) threshold, and clear of its background's noise."


def given_gates(view: View, gates: Mapping[str, str]) -> dict[int, Array]:
    """By a marker's position: its gate in each section, or NaN. A key is MARKER, or SECTION:MARKER."""
    if gates and view.dataset.values == "counts":
        raise InputError("BAD_OPTION", "Gates are for protein intensities, and these data are counts. Leave them out.")
    sections, found = [section.name for section in view.dataset.sections], dict[int, Array]()
    places = {key: next((name for name in sections if key.startswith(f"{name}:")), None) for key in gates}
    for key in sorted(gates, key=lambda key: places[key] is not None):  # a section's own comes last, and holds
        marker = key if (section := places[key]) is None else key.removeprefix(f"{section}:")
        if (column := int(gene_index(view).match([marker], same_name_across_species=True).columns[0])) < 0:
            raise unknown_name("marker", marker, view.genes)
        if not np.isfinite(value := pd.to_numeric(gates[key], errors="coerce")):
            raise InputError("BAD_OPTION", f"The gate of {key} is {gates[key]!r}. Give a number, in the data's unit.")
        own = found.setdefault(column, np.full(len(sections), np.nan))
        own[slice(None) if section is None else sections.index(section)] = value
    return found


def with_gates(output: Output, view: View, gating: Gating, stained: Stained) -> Output:
    markers, batches = gating.gates.columns, np.full(len(stained.batches), -1)
    batches[stained.cells.candidates] = stained.batches[stained.cells.candidates]
    members = indicator(batches, len(gating.gates))
    sizes, shares = members.getnnz(axis=1), members @ gating.is_positive.astype(np.float32)
    sections = view.column("section").iloc[np.unique(stained.batches, return_index=True)[1]].astype(str).to_numpy()
    parts = pd.Series(sections).groupby(sections)
    names = np.where(parts.transform("size") > 1, sections + ", part " + (parts.cumcount() + 1).astype(str), sections)
    given = pd.DataFrame({view.genes[column]: own for column, own in stained.given_gates.items()}, gating.gates.index)
    given = given.reindex(columns=markers).to_numpy(float)
    table = pd.DataFrame(
        {
            "section": sections.repeat(len(markers)),
            "batch": names.repeat(len(markers)),
            "gene": np.tile(markers, len(sections)),
            "gate": np.where(np.isnan(given), gating.gates, given).ravel(),
            "set_by": np.where(np.isnan(given), "data", "user").ravel(),
            "share_positive": ratio(shares, sizes[:, None]).ravel(),
        }
    )
    own = table["gene"][table["set_by"] == "user"].unique()
    positive = np.where(batches[:, None] >= 0, gating.is_positive, np.float32("nan"))
    return replace(
        output,
        matrices=output.matrices | {POSITIVE: pd.DataFrame(positive, columns=positive_names(markers), copy=False)},
        tables=output.tables | {GATES: table.dropna(subset="share_positive", ignore_index=True)},
        meanings={**output.meanings, GATES: OF_FIT},
        charts=(*output.charts, CHART),
        method=f"{output.method} {METHOD}" + f" The gates of {', '.join(own)} were given." * bool(len(own)),
    )
