"""What each setting of the zone model is worth: and what choosing among them scores on a tissue left out."""

from dataclasses import replace

import numpy as np
import pandas as pd

from littoral_models.errors import InputError
from littoral_models.zones.default import fit_zones
from littoral_models.zones.settings import DEFAULT
from tests.benchmarks.harness import figure
from tests.benchmarks.zones import by_tissue, labels_of, mean_ari, tissue_of
from tests.benchmarks.zones_cases import EVERY_TISSUE, FINE

CHANGES = {
    "as it is": {},
    "no narrow width": {"narrow_weight": 0},
    "narrow weight 0.3": {"narrow_weight": 0.3},
    "narrow weight 0.6": {"narrow_weight": 0.6},
    "8 cells of patch a hop": {"patch_per_hop": 8},
    "18 cells of patch a hop": {"patch_per_hop": 18},
    "no limit from noise": {"hops_per_noise": 1e9},
    "no limit from the patch": {"patch_per_hop": 1e-9},
    "little whitening": {"whitening_ridge": 3},
    "1 mixture": {"mixtures": 1},
    "24 mixtures": {"mixtures": 24},
    "no bootstrap": {"bootstrap": False},
    "no ridge": {"ridge": 1e-4},
    "no shuffled examples": {"shuffle": False},
    "one round of training": {"training_rounds": 1},
}


def score(cells, settings):
    try:
        fit = fit_zones(tissue_of(cells), cells.obs["region"].nunique(), settings=settings)
    except InputError:
        return 0.0
    return mean_ari(cells, labels_of(fit.zoning))


def main():
    tissues, fine = {name: make() for name, make in EVERY_TISSUE.items()}, [make() for make in FINE.values()]
    scores = pd.DataFrame()
    for name, change in CHANGES.items():
        settings = replace(DEFAULT, **change)
        scores[name] = by_tissue(pd.Series({file: score(cells, settings) for file, cells in tissues.items()}))
        planted = np.mean([score(cells, settings) for cells in fine])
        figure(f"{name}: ARI on all tissues; on fine structure", f"{scores[name].mean():.3f}; {planted:.3f}")
    left_out = [scores.loc[tissue, scores.drop(tissue).mean().idxmax()] for tissue in scores.index]
    figure("ARI of each tissue under the settings that are best on the others", float(np.mean(left_out)))
