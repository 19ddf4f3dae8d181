"""Protein intensities, as the tests of expression read them."""

from dataclasses import replace

import numpy as np

from littoral.store.view import View
from littoral_models.analytics.programmes.inputs import Expression
from littoral_models.cells.protein.gates import POSITIVE, find_gates, positive_names
from littoral_models.cells.protein.staining import measure_staining
from littoral_models.numerics.arrays import Array, HeldCounts, Sparse
from littoral_services.shared.batches import strata_of
from littoral_services.shared.tissue import tissue_sections

WITHIN = "Each marker's mean intensity above its section's background was tested."
AROUND = " The intensity of touching cells of other types was a covariate, with the least favourable slope from 0 to 1."
BETWEEN = (
    "Intensities above each section's background were averaged within each patient, scaled by the median ratio over "
    "markers, and logged."
)
STAINING = "A marker's staining differs between runs. If the groups were stained apart, that looks like a difference."
CENTRED = "These intensities are centred. If each section was z-scored by itself, that has erased how sections differ."


def levels_of(view: View, *, between_sections: bool = False) -> tuple[Expression, tuple[str, ...]]:
    """Also notes. Between sections they keep the data's unit: scaling each marker would erase the differences."""
    data, inside, markers = view.dataset, tissue_sections(view) >= 0, np.arange(len(view.genes))
    rng = np.random.default_rng(0)
    staining = measure_staining(HeldCounts(data.counts), markers, view.section_codes, np.flatnonzero(inside), rng)

    def positive(rows: Array, levels: Sparse) -> Array:
        found = levels.toarray() > find_gates(staining.sample_levels)
        if POSITIVE not in view.matrix_names:
            return np.asarray(found)
        gated = view.matrix(POSITIVE).iloc[rows].reindex(columns=positive_names(view.genes)).to_numpy()
        return np.asarray(np.where(np.isnan(gated), found, gated > 0))

    levels = replace(staining, scales=np.ones_like(staining.scales)) if between_sections else staining
    strata, is_centred = None if between_sections else strata_of(view), (staining.sample < 0).mean() > 0.25
    expression = Expression(
        levels, np.array(view.genes), view.section_codes, data.positions, data.measured, inside, strata, None, positive
    )
    return expression, (STAINING, *[CENTRED] * bool(is_centred)) if between_sections else ()
