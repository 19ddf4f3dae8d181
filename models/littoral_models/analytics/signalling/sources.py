"""Which states can be the source of a gene's counts, and which only lie beside one. Both give states × genes."""

from collections.abc import Sequence

import numpy as np

from littoral_models.atlas.levels import TRACE, levels_of
from littoral_models.atlas.lineages import LINEAGES, lineages_of_lists
from littoral_models.numerics.arrays import Array

# Lineages that are much alike in every tissue. A tumour may express anything.
STABLE = ("T or NK", "B or plasma", "myeloid", "endothelial", "stromal")
CLEAR_LEVEL = 1e-4  # of a cell's RNA: expressed, whatever other cells make
LEAST_OF_LINEAGES, LEAST_OF_TYPES = 0.2, 0.1


def sources_by_atlas(genes: Array, markers: Sequence[Sequence[str]]) -> Array:
    """For spots, whose counts cannot part states that lie together. A state without markers may express anything."""
    _, levels, names = levels_of(genes)
    highest = {name: levels[:, np.isin(names, LINEAGES[name])].max(axis=1) for name in (*STABLE, "epithelial")}
    least = np.minimum(LEAST_OF_LINEAGES * (np.max([*highest.values()], axis=0) + TRACE) - TRACE, CLEAR_LEVEL)
    sources, listed = np.ones((len(markers), len(genes)), bool), [at for at, own in enumerate(markers) if len(own)]
    for state, lineage in zip(listed, lineages_of_lists([markers[at] for at in listed]) if listed else (), strict=True):
        if lineage in STABLE:
            sources[state] = highest[lineage] >= least
    return sources


def sources_by_rate(rates: Array) -> Array:
    """For cells. A small part of another type's rate may be that type's spill-over."""
    return np.asarray(rates >= LEAST_OF_TYPES * rates.max(axis=0))
