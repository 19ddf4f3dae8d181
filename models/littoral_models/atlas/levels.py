"""The levels that genes reach in real cells, and the class of cell that a marker list describes.

`tools/atlas_levels.py` computes the tables from NanoString's Cell Profile Library (Danaher et al., 2022; CC BY 4.0).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from littoral_models.numerics.arrays import Array

FOLDER = Path(__file__).parent
STEPS_PER_DOUBLING = 3  # a table holds log2(1 + counts per million), rounded to these steps
TRACE = 2e-5  # a gene below this share of a cell's RNA marks nothing
MARKER_LEVEL = 1e-4  # a marker reaches this in its own state, though the atlas may lack that state
# A match from the first to the second of these goes from no confidence to full confidence.
POOR_MATCH, GOOD_MATCH = 0.3, 0.6
LEAD_WEIGHT = 1.15
MATCH_TEMPERATURE = 0.07
# Tumours arise from these classes or resemble them, and their subtypes differ too much for one level to serve.
VARIABLE_CLASSES = (
    "alveolar",
    "basal epithelium",
    "germ",
    "glandular epithelium",
    "intestinal epithelium",
    "neuron",
    "trophoblast",
)


@dataclass(frozen=True)
class AtlasMatches:
    """What the atlas says of each marker list."""

    known: Array  # genes, bool: whether the atlas has the gene
    typical: Array  # genes: the level in the median class
    profiles: Array  # lists × genes: shares of a cell's RNA, from the classes that the list resembles
    confidence: Array  # lists, from 0 to 1: that the list describes those classes
    variable: Array  # lists, from 0 to 1: the weight of VARIABLE_CLASSES among them
    weights: Array  # lists × classes; rows sum to one
    classes: Array  # each list's best class, as a position in `names`
    names: tuple[str, ...]

    @property
    def stable(self) -> Array:
        """From 0 to 1: how far a list's cells are known to be alike in every patient."""
        return np.asarray(self.confidence * (1 - self.variable))

    def confident_names(self) -> list[str]:
        """Each list's best class, or "" where the match is poor."""
        return [self.names[code] * bool(sure > 0.3) for code, sure in zip(self.classes, self.confidence, strict=True)]


def levels_of(genes: Array) -> tuple[Array, Array, tuple[str, ...]]:
    """Which genes the atlas has; genes × classes, in the species whose names they bear; and the classes."""
    table = _levels(max(("human", "mouse"), key=lambda species: _table(species).index.isin(genes).sum()))
    rows = table.index.get_indexer(pd.Index(genes).str.upper())
    return rows >= 0, table.to_numpy()[rows] * (rows >= 0)[:, None], tuple(table.columns)


def match_lists(genes: Array, markers: Sequence[Array]) -> AtlasMatches:
    """`markers` holds positions among `genes`. Equation 4 of docs/methods/deconvolution.md."""
    known, levels, names = levels_of(genes)
    nearness = [np.sqrt(levels[own] / (levels[own].max(axis=1, keepdims=True) + TRACE)) for own in markers]
    # The added part of a marker keeps one gene from making a perfect match.
    scores = np.array(
        [each.sum(axis=0) / (known[own].sum() + 0.3) for each, own in zip(nearness, markers, strict=True)]
    )
    best = scores.max(axis=1)
    weights = np.exp((scores - best[:, None]) / MATCH_TEMPERATURE)
    weights /= weights.sum(axis=1, keepdims=True)
    usual = np.median(scores, axis=1)
    # Genes that every class expresses match them all, so the best must also lead the usual class outright.
    lead = np.minimum((best - usual) / (1 - usual), LEAD_WEIGHT * (best - usual))
    confidence = np.clip((lead - POOR_MATCH) / (GOOD_MATCH - POOR_MATCH), 0, 1)
    variable = weights @ np.isin(names, VARIABLE_CLASSES)
    return AtlasMatches(
        known,
        np.median(levels, axis=1),
        weights @ levels.T,
        confidence,
        variable,
        weights,
        scores.argmax(axis=1),
        names,
    )


@cache
def _table(species: str) -> pd.DataFrame:
    with np.load(FOLDER / f"{species}.npz") as stored:
        shares = (np.exp2(stored["steps"].T.astype(np.float32) / STEPS_PER_DOUBLING) - 1) / 1e6
        return pd.DataFrame(shares, stored["genes"].astype(str), stored["classes"].astype(str))


@cache
def _levels(species: str) -> pd.DataFrame:
    """Genes, in capitals, × classes. A class that this species lacks comes from the other's genes of that name."""
    own, other = (_table(name) for name in (species, "mouse" if species == "human" else "human"))
    own, other = (table.set_axis(table.index.str.upper()) for table in (own, other))
    own, other = (table[~table.index.duplicated()] for table in (own, other))
    return own.join(other[other.columns.difference(own.columns)]).fillna(0)
