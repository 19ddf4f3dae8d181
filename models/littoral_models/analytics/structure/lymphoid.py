"""Lymphoid aggregates, with their B and T parts and germinal centres. See docs/methods/structures.md."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from littoral_models.analytics.structure.footprint import Footprint
from littoral_models.analytics.structure.objects import FEWEST_CELLS, Finder
from littoral_models.analytics.structure.patches import Evidence, Patches, find_patches, tidied
from littoral_models.analytics.tissue import Labels
from littoral_models.atlas.levels import levels_of
from littoral_models.atlas.lineages import FEWEST_GENES
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.spatial import section_rows
from littoral_models.numerics.statistics import ratio

PARTS = ("Mixed part", "B part", "T part", "Germinal centre")
FEWEST_LYMPHOCYTES, FEWEST_SPOTS = 50, 2
SHARES_OF_CELLS = (0.5, 0.6, 0.7, 0.8)  # in a lymphoid organ, half of the cells between the aggregates are lymphocytes
# Lymphocytes hold less RNA than the cells around them, so half of the cells are about a third of the RNA.
SHARE_OF_RNA = 1 / 3
CENTRE_SHARES = (0.5, 0.4, 0.3, 0.2)  # of the B cells: a marker shows in only some of a centre's
LEAST_CENTRE_GENES, LEAST_CENTRE_RATIO = 2, 0.1  # in a spot: distinct genes, and their counts over the B markers'
# These lists are model-labelled. Names are in capitals, without punctuation.
MARKERS = {
    "B": ("MS4A1", "CD19", "CD22", "CD79A", "CD79B", "BANK1", "TNFRSF13C", "CD20", "PAX5", "B220"),
    "T": ("CD3D", "CD3E", "CD3G", "CD2", "CD247", "LCK", "CD3"),
}
CENTRE_GENES = ("AICDA", "RGS13", "MEF2B", "SERPINA9", "GCSAM")
CENTRE_MARKERS_IN_B_CELLS = ("MKI67", "KI67", "BCL6")
_WORD = r"(?<![a-z\d])(?:{})(?![a-z\d])"
_CENTRE = re.compile(_WORD.format(r"gcb|gc[\W_]b|germinal|centro(blast|cyte)s?"), re.IGNORECASE)
_NAMES = {
    "B": re.compile(
        _WORD.format(
            r"b[\W_]?(cells?|lymph\w*|mem\w*|naive)|(naive|memory|follicular|gc)[\W_]?b|gcb|centro(blast|cyte)s?"
        )
        + r"|^b$|^b[\W_]+(or |and )?plasma|^(cd19|cd20)\+",
        re.IGNORECASE,
    ),
    "T": re.compile(
        _WORD.format(r"t[\W_]?(cells?|lymph\w*|regs?|fh|helper|cd[48])|cd[48]\W{0,3}[ _]?t(cm|em|rm|ex)?|th(1|2|17)")
        + r"|^t$|^t[\W_]+(or |and )?nk|^cd[348]\+( cd[348]\+)*$",
        re.IGNORECASE,
    ),
}
_PLASMA_ONLY = re.compile(r"^plasma", re.IGNORECASE)


@dataclass(frozen=True)
class Lymphocytes:
    """Each row's shares. Where they come from markers, `trials` is the count that pure lymphocytes would give."""

    b: Array
    t: Array
    centre: Array  # the share of its B cells that are of a germinal centre
    trials: Array
    from_markers: bool


def named_like(lineage: str, states: Sequence[str]) -> list[str]:
    return [name for name in states if _NAMES[lineage].search(name) and not _PLASMA_ONLY.search(name)]


def centre_states(b_states: Sequence[str]) -> list[str]:
    return [name for name in b_states if _CENTRE.search(name)]


def marker_columns(genes: Sequence[str], markers: Sequence[str]) -> Array:
    return np.flatnonzero([re.sub(r"[\W_]", "", gene).upper() in markers for gene in genes])


def pure_levels(genes: Array, measured: Array, columns: Array, lineage: str) -> Array:
    """For each section: the markers' share of a pure lymphocyte's counts in the atlas, among its measured genes.

    Zero where the atlas knows too few of the genes to say.
    """
    known, levels, classes = levels_of(genes)
    own = levels[:, classes.index(lineage)] * (known.sum() >= max(FEWEST_GENES, len(genes) / 3))
    return ratio(measured[:, columns] @ own[columns], measured @ own, 0)


def from_markers(b_counts: Array, t_counts: Array, totals: Array, b_level: Array, t_level: Array) -> Array:
    """Equation 4: the shares of B and T cells in each row's RNA, and its trials."""
    b, t = ratio(b_counts, totals * b_level, 0), ratio(t_counts, totals * t_level, 0)
    scale = np.maximum(b + t, 1)
    return np.array([b / scale, t / scale, totals * ratio(b_level + t_level, 1 * (b_level > 0) + (t_level > 0), 0)])


def centre_spots(centre_counts: Array, b_counts: Array) -> Array:
    """`centre_counts` is spots × CENTRE_GENES."""
    are_several = (centre_counts > 0).sum(axis=1) >= LEAST_CENTRE_GENES
    return np.asarray(are_several & (centre_counts.sum(axis=1) >= LEAST_CENTRE_RATIO * b_counts))


def stained(intensities: Array, sections: Array) -> Array:
    """The cells above Otsu's threshold for their section in any of the stains."""
    from skimage.filters import threshold_otsu

    positive = np.zeros(len(intensities), bool)
    for rows in section_rows(sections):
        for stain in intensities[rows].T:
            # A few very bright cells would otherwise be the upper class.
            positive[rows] |= stain > threshold_otsu(np.minimum(stain, np.quantile(stain, 0.99)))
    return positive


def aggregate_finder(found: Lymphocytes, level: float | None, fewest: int | None) -> tuple[Finder, Labels]:
    """The labels are each row's part, and are filled in as the finder runs."""
    parts = Labels(np.full(len(found.b), -1), PARTS)

    def find(rows: Array, footprint: Footprint) -> Patches:
        b, t, trials = found.b[rows], found.t[rows], found.trials[rows]
        is_rna = found.from_markers and footprint.is_spots
        if found.from_markers and not footprint.is_spots:  # a cell is one trial, however many its molecules
            trials = np.minimum(trials, 1)
        levels = [level] if level else [SHARE_OF_RNA] if is_rna else SHARES_OF_CELLS
        least = fewest or (FEWEST_SPOTS if footprint.is_spots else FEWEST_LYMPHOCYTES)
        patches = find_patches(footprint, Evidence(np.minimum(b + t, 1), trials), levels, least, test_spots=is_rna)
        image = tidied(footprint, patches.image, FEWEST_LYMPHOCYTES)
        inside = footprint.at_rows(image) > 0
        own, trials, least = np.where(inside, 0, -1), trials * inside, 1 if footprint.is_spots else FEWEST_CELLS
        searches = (
            (Evidence(ratio(b, b + t, 0), trials * (b + t)), [0.5], is_rna),
            (Evidence(ratio(t, b + t, 0), trials * (b + t)), [0.5], is_rna),
            (Evidence(found.centre[rows], trials * b), CENTRE_SHARES, False),
        )
        for code, (evidence, shares, is_tested) in enumerate(searches, 1):
            if (evidence.shares * evidence.trials).any():
                part = find_patches(footprint, evidence, shares, least, test_spots=is_tested, within=image > 0)
                own[footprint.at_rows(part.image) > 0] = code
        parts.codes[rows] = own
        return Patches(image, patches.level)

    return find, parts
