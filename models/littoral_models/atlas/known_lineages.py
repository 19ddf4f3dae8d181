"""Lineages that any textbook knows: their markers, and the words that name them. The table is model-labelled."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from littoral_models.numerics.arrays import Array

FEWEST_MARKERS = 3


class Known(NamedTuple):
    name: str
    family: str  # one of `lineages.LINEAGES`
    markers: str
    words: str  # a regular expression


KNOWN = (
    Known(
        "T or NK cells",
        "T or NK",
        "CD3D CD3E CD3G TRAC CD2 CD247 NKG7 GNLY KLRD1",
        r"\bt cell|\bcd[48] t\b|\bt (cd[48]|reg|helper)|\btregs?\b|\bnkt?\b|natural killer|lymphocyte|lymphoid",
    ),
    Known(
        "B cells",
        "B or plasma",
        "MS4A1 CD19 BANK1 PAX5 CD22 FCER2 TCL1A VPREB3",
        r"\bb cell|\b(cd19|naive|memory|gc|follicular) b\b|\bb (naive|memory)|lymphocyte|lymphoid",
    ),
    Known("plasma cells", "B or plasma", "MZB1 DERL3 TNFRSF17 JCHAIN FKBP11", r"\bplasma\b|plasmablast"),
    Known(
        "macrophages or monocytes",
        "myeloid",
        "C1QA C1QB C1QC CD68 CD163 CD14 LYZ AIF1 CSF1R",
        r"macro\b|macrophage|\bmono\b|monocyte|microglia|kupffer|myeloid",
    ),
    Known("mast cells", "myeloid", "TPSAB1 TPSB2 CPA3 MS4A2 HDC", r"\bmast\b|myeloid"),
    Known("red cells", "erythroid", "HBB HBA1 HBA2 AHSP SLC4A1 ALAS2", r"erythro|red blood"),
    Known("endothelial cells", "endothelial", "PECAM1 VWF CDH5 CLDN5 CLEC14A KDR FLT1", r"endothel|\bendo\b"),
    Known("fibroblasts", "stromal", "COL1A1 COL1A2 COL3A1 DCN LUM FBLN1 MMP2", r"fibro|\bcafs?\b|stroma"),
    Known(
        "mural cells",
        "stromal",
        "RGS5 NOTCH3 MYH11 KCNJ8 HIGD1B COX4I2",
        r"pericyte|smooth muscle|\bv?smc\b|\bpvl\b|mural|stroma",
    ),
    Known("epithelial cells", "epithelial", "EPCAM CDH1 KRT8 KRT18 KRT19 KRT7 KRT5 CLDN4", r"epitheli"),
    Known("neurons", "neuronal", "SNAP25 SYT1 RBFOX3 SLC17A6 SLC17A7 GAD1 GAD2", r"neuron|excitatory|inhibitory"),
    Known("astrocytes", "glial", "AQP4 GFAP ALDH1L1 GJA1 SLC1A3 MLC1", r"\bastro|\bglia"),
    Known("oligodendrocytes", "glial", "MOG MAG MOBP OPALIN ERMN CLDN11", r"\boligo(?!.*(prec|prog))|\bglia"),
)


def known_markers(genes: Sequence[str]) -> Array:
    """Genes × KNOWN, as zeros and ones. A lineage with too few measured markers has none."""
    upper = np.char.upper(np.array(genes, str))
    members = np.array([np.isin(upper, each.markers.split()) for each in KNOWN], np.float32).T
    return np.asarray(members * (members.sum(axis=0) >= FEWEST_MARKERS))


def named_lineages(names: Sequence[str]) -> Array:
    """Names × KNOWN: which lineages each name claims. Most names claim none."""
    words = [re.sub(r"[\W_]+", " ", name.lower()) for name in names]
    return np.array([[bool(re.search(each.words, name)) for each in KNOWN] for name in words])
