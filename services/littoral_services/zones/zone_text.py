"""The notes and methods text of zones. They credit only what shaped the answer."""

import pandas as pd

from littoral.store.placeholders import mention
from littoral_models.numerics.arrays import Arrays
from littoral_models.zones import model as methods
from littoral_models.zones.hierarchy import ZONE_COST
from littoral_models.zones.methods import method_of

SPARROW = "SPARROW (Zhao et al. 2024)"
REGRESSION = "a softmax regression on each cell's own expression and its averages over neighbourhoods of several widths"
GENES = " Each zone's genes were ranked by their standardised difference from the other zones, within sections."
SEAMS = " Fields of view across whose borders expression jumped were corrected as batches."
NOT_SHARED = (
    "The tissue's embedding never saw dissociated cells, so it may misplace those of another platform. "
    "Find the zones again with these cells as the reference."
)
PREDICTED = "These zones are predictions from expression alone, not observations."
NUMBER_RULE = (
    "the number with the highest merit: the share of the spatial pattern that its zones explain, times their mean "
    f"stability, less {ZONE_COST:g} for each zone"
)


def default_method(zones: int, radius: str, genes: int, is_chosen: bool) -> str:
    return (
        f"Log expression of {genes:,} features was reduced to principal components, aligned between sections of like "
        f"tissue, and rotated to maximum autocorrelation factors. These were averaged over neighbourhoods of about "
        f"{radius}, and over narrower ones. The consensus of Gaussian mixtures on both averages gave {zones} zones"
        f"{f', {NUMBER_RULE}' * is_chosen}. Their borders were redrawn by {REGRESSION}. Coarser and finer levels were "
        "nested by how often the mixtures put cells together."
    )


def published_method(is_shared: bool) -> str:
    learned_from = "the tissue and labelled scRNA-seq together" if is_shared else "the tissue"
    return (
        f"Zones were found by {SPARROW}: a variational autoencoder embedded {learned_from}, and a graph-attention "
        "network over each section's neighbour graph was trained on that embedding with the MinCut loss."
    )


def frozen_method(model: Arrays) -> str:
    network = "a graph-attention network over each section's neighbour graph"
    kinds = {methods.SPARROW: f"{SPARROW}, {network}", methods.ATTENTION: network, methods.REGRESSION: REGRESSION}
    return f"Zones were assigned by a frozen model: {kinds[method_of(model)]}."


def choice_note(zones: int, choice: pd.DataFrame) -> str:
    emptied = " Better numbers left a zone empty." * bool(zones != choice["zones"][choice["merit"].idxmax()])
    return (
        f"{zones} zones were chosen, of 2 to {choice['zones'].max()}, as {NUMBER_RULE}.{emptied} The columns "
        "zone_level_2, zone_level_3, … hold the coarser and finer levels of the same fit."
    )


def kinds_note(kinds: int) -> str:
    return (
        f"The sections are of {kinds} kinds that share no pattern, as cores of different tissues are, so the "
        "differences between kinds were kept as biology. If they are technical, name their column as batch."
    )


def patternless_note(section: str) -> str:
    return (
        f"In section {mention('section', section)}, neighbouring cells are no more alike than distant ones. It is one "
        "uniform zone, or its coordinates do not belong to its cells."
    )
