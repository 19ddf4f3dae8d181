"""Planted tissues and cohorts for structures, densities and outcome."""

import anndata
import numpy as np
import pandas as pd

from littoral_models.analytics.cohorts import survival
from littoral_models.analytics.cohorts.design import Outcome
from littoral_models.analytics.structure import objects
from littoral_models.analytics.structure.footprint import footprints
from littoral_models.analytics.structure.patches import Evidence
from littoral_models.analytics.tissue import Labels, Tissue

RADII = np.array([70, 90, 120, 150, 180, 220])
CENTRES = np.array([(x, y) for y in (400, 1100) for x in (350, 1000, 1650)])
SIZE = np.array([2000, 1500])
# Cells per mm² outside and inside the discs, and the label's share inside and outside.
DISCS = {
    "pure": (5000, 5000, 1.0, 0.0),
    "mixed": (5000, 5000, 0.8, 0.05),
    "sparse": (2000, 2000, 0.9, 0.03),
    "dense in loose stroma": (1500, 12000, 0.9, 0.05),
    "half of the cells": (4000, 8000, 0.5, 0.02),
    "common outside": (6000, 6000, 0.9, 0.25),
}


def scattered(density, rng, size=SIZE):
    return rng.uniform(0, size, (int(density * np.prod(size) / 1e6), 2))


def disc_of(points, centres=CENTRES, radii=RADII):
    """Each point's disc, or -1."""
    inside = np.linalg.norm(points[:, None] - centres, axis=2) < radii
    return np.where(inside.any(axis=1), inside.argmax(axis=1), -1)


def planted(rng, outside=5000, inside=5000, share=1.0, stray=0.0, centres=CENTRES, radii=RADII):
    """Positions, whether each cell has the label, and its disc."""
    rest, own = scattered(outside, rng), scattered(inside, rng)
    points = np.r_[rest[disc_of(rest, centres, radii) < 0], own[disc_of(own, centres, radii) >= 0]]
    discs = disc_of(points, centres, radii)
    return points, rng.random(len(points)) < np.where(discs >= 0, share, stray), discs


def tissue_at(points):
    return Tissue(np.zeros((len(points), 0), np.float32), (), Labels.whole(len(points)), points)


def structures_of(points, shares, level=None, fewest=None):
    tissue, evidence = tissue_at(points), Evidence(np.asarray(shares, float), np.ones(len(points)))
    return objects.find_structures(tissue, footprints(tissue), objects.label_finder(evidence, level, fewest))


def area_errors(found, discs, radii=RADII):
    """For each disc, the relative error of the structure that holds most of it. NaN if none does."""
    matches = [np.bincount(found.labels.codes[discs == disc] + 1).argmax() - 1 for disc in range(len(radii))]
    return np.append(found.areas, np.nan)[matches] / (np.pi * radii**2) - 1


def grid(spacing, hexagonal, size=SIZE):
    x, y = np.meshgrid(np.arange(0, size[0], spacing), np.arange(0, size[1], spacing * (0.75**0.5 if hexagonal else 1)))
    return np.c_[(x + hexagonal * spacing / 2 * (np.arange(len(x)) % 2)[:, None]).ravel(), y.ravel()].astype(float)


def as_anndata(points, types, **columns):
    """Phenotyped cells, without expression."""
    obs = pd.DataFrame({"cell_type": types, **columns}, index=np.arange(len(points)).astype(str))
    return anndata.AnnData(obs=obs, obsm={"spatial": points})


def follicle_types(points, rng, centre, *, germinal):
    """A B-cell follicle of 150 µm, with a T zone out to 230 µm, and perhaps a germinal centre of 70 µm."""
    reach = np.linalg.norm(points - centre, axis=1)
    types = np.select([(reach < 70) & germinal, reach < 150, reach < 230], ["GC B cells", "B cells", "T cells"], "")
    return np.where(rng.random(len(points)) < 0.9, types, "")


def followed(rng, risks, covariates=None):
    """Exponential times with these log hazards, of which about a third are censored. Rounding makes ties."""
    times, ends = rng.exponential(1000 * np.exp(-risks)), rng.uniform(0, 3000, len(risks))
    covariates = np.zeros((len(risks), 0)) if covariates is None else covariates
    return Outcome(np.minimum(times, ends) // 20 + 1, times < ends, covariates, np.zeros(len(risks), int))


def hazards(outcome, values):
    """In the order of the columns."""
    features = pd.DataFrame({"column": np.arange(values.shape[1])})
    return survival.cox(outcome, features, values).set_index("column").sort_index()
