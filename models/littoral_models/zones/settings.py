"""The default method's settings. The benchmark `zones_ablation` changes them one at a time."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ZoneSettings:
    neighbours: int = 6
    most_genes: int = 2000
    components: int = 30
    states: int = 48
    learning_cells: int = 40_000
    whitening_ridge: float = 0.15  # a share of the mean variance
    hops_per_noise: float = 10  # the width that noise calls for
    patch_per_hop: float = 12  # cells; the width that the pattern allows
    narrow_share: float = 1 / 8  # the narrow neighbourhood's hops, as a share of the broad one's
    narrow_weight: float = 0.45
    mixtures: int = 6
    bootstrap: bool = True
    ridge: float = 0.2  # added to the mixtures' covariance, as a share of the mean variance
    training_rounds: int = 3
    shuffle: bool = True


DEFAULT = ZoneSettings()
