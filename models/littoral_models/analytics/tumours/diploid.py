"""What pooled counts would be in normal tissue: the mixture of the atlas's classes that fits them best."""

import numpy as np

from littoral_models.atlas.levels import levels_of
from littoral_models.atlas.lineages import FEWEST_GENES, LINEAGES
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.statistics import ratio

# The lineages that surround a tumour. All others count as epithelium here, as brain does for a glioma.
STROMA = ("T or NK", "B or plasma", "myeloid", "erythroid", "endothelial", "stromal")
TRACE, FLOOR = 1e-5, 1e-6  # as shares of a cell's RNA
ROUNDS = 60


class Diploid:
    def __init__(self, genes: Array, measured: Array) -> None:
        _, levels, names = levels_of(genes)
        self.known = measured & (levels.max(axis=1) > TRACE)
        self.levels = (levels + FLOOR).astype(np.float32)  # genes × classes
        self._is_stroma = np.isin(names, ["progenitor", *(name for lineage in STROMA for name in LINEAGES[lineage])])

    def __bool__(self) -> bool:
        return bool(self.known.sum() >= FEWEST_GENES)

    def epithelial(self, pools: Array) -> Array:
        """Each pool's share of epithelium; all of it, where the atlas does not know the genes."""
        if not self:
            return np.ones(len(pools))
        return np.asarray(class_weights(pools[:, self.known], self.levels[self.known]) @ ~self._is_stroma, np.float64)


def class_weights(pools: Array, levels: Array) -> Array:
    """Pools × classes: the multinomial mixture of greatest likelihood (equation 2). `levels` is genes × classes."""
    shares, profiles = ratio(pools, pools.sum(axis=1, keepdims=True), 0).astype(np.float32), levels / levels.sum(axis=0)
    weights = np.full((len(pools), levels.shape[1]), 1 / levels.shape[1], np.float32)
    for _ in range(ROUNDS):
        weights *= (shares / (weights @ profiles.T).clip(1e-12)) @ profiles
    return weights
