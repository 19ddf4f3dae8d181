"""Inputs and results that the default and the published copy-number methods share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster.hierarchy import linkage

from littoral_models.analytics.programmes.inputs import Expression
from littoral_models.analytics.status import status_of
from littoral_models.analytics.tumours.genome import Genome, arrange
from littoral_models.numerics.arrays import Array, Sparse
from littoral_models.numerics.spatial import radius_graph

FEWEST_NORMAL = 10
LEAST_DETECTION = 0.05
GENES_WANTED = 4000


@dataclass(frozen=True)
class AlongGenome:
    genome: Genome
    chromosomes: pd.DataFrame  # rows × chromosomes
    profiles: pd.DataFrame  # each clone's mean in each window
    tree: pd.DataFrame  # Ward's merges of each patient's clones
    details: dict[str, pd.DataFrame]


@dataclass(frozen=True)
class CopyNumber:
    rows: pd.DataFrame  # copy_number_score, copy_number_clone, copy_number_reference, copy_number_status and so on
    patients: pd.DataFrame
    along: AlongGenome | None  # None where too few genes have a position


def touching_rows(data: Expression, patients: Array) -> Sparse:
    """Within each patient's part of a section. A row whose patient is -1 touches none."""
    if data.positions is None:
        return sparse.csr_matrix((len(data.sections),) * 2, dtype=np.float32)
    parts = np.unique(patients * (data.sections.max() + 1.0) + data.sections, return_inverse=True)[1]
    return radius_graph(data.positions, np.where(np.isfinite(data.positions).all(axis=1) & (patients >= 0), parts, -1))


def expressed_genome(located: pd.DataFrame, sample: Sparse, shared: Array, window: int) -> Genome | None:
    """Shallow rows detect few genes often; the windows are then filled with the best that there are."""
    detected = sample.getnnz(axis=0) / sample.shape[0] * shared
    least = min(LEAST_DETECTION, np.sort(detected)[::-1][:GENES_WANTED][-1])
    return arrange(located, (detected >= least) & (detected > 0), window)


def genomic_agreement(genome: Genome, change: Array) -> float:
    """A gain raises neighbouring genes together; a cell type's markers lie scattered, so alternate genes disagree."""
    odd = np.arange(len(change)) % 2
    halves = np.stack([(change * side) @ genome.weights for side in (odd, 1 - odd)])
    return float(np.corrcoef(halves)[0, 1]) if halves.std(axis=1).all() else 0.0


def row_statuses(data: Expression, analysed: Array, is_uncalled: Array | bool = False) -> pd.Categorical:
    return status_of(
        {
            "outside the tissue": np.logical_not(data.inside),
            "no counts": data.totals == 0,
            "too little of this patient's tissue": ~analysed,
            "nothing says which tissue is normal": analysed & is_uncalled,
        }
    )


def window_table(genome: Genome, profiles: Mapping[Any, Array]) -> pd.DataFrame:
    windows = genome.windows.assign(window=genome.windows.index)
    return pd.concat([windows.assign(clone=name, log_ratio=own) for name, own in profiles.items()], ignore_index=True)


def clone_tree(patients: list[dict[str, Array]]) -> pd.DataFrame:
    """From each patient's clones and their profiles."""
    merges = []
    for clones in patients:
        names = list(clones)
        for left, right, distance, _ in linkage(np.stack(list(clones.values())), "ward") if len(clones) > 1 else ():
            merges.append((names[int(left)], names[int(right)], float(distance)))
            names.append(f"({names[int(left)]}, {names[int(right)]})")
    return pd.DataFrame(merges, columns=["left", "right", "distance"])
