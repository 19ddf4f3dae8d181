"""Small simulated tissues with planted truth."""

from functools import cache

import numpy as np

from littoral_models.deconvolution.interface import Spots, State
from littoral_models.numerics.metrics import divergences
from littoral_models.simulation.reference import synthetic_reference
from littoral_models.simulation.spots import SpotDesign, simulate_spots
from tests.models.baselines import derive_markers


@cache
def cells_and_states():
    for_markers, for_spots = synthetic_reference(states=4, genes=300).split(np.random.default_rng(0))
    markers = derive_markers(for_markers.counts, for_markers.codes, for_markers.states, for_markers.genes, 8)
    places = {gene: place for place, gene in enumerate(for_spots.genes)}
    return for_spots, [State(name, np.array([places[gene] for gene in genes])) for name, genes in markers.items()]


def tissue(seed=0, **design):
    """The spots, the states with their markers, and the true numbers of cells."""
    cells, states = cells_and_states()
    made = simulate_spots(cells, SpotDesign(**{"spots": 625, "depth": 1500, "patch_size": 4} | design), seed)
    return Spots(made.counts[:], np.array(made.genes), made.sections, made.positions), states, made.cells


def shares(cells):
    return cells / cells.sum(axis=1, keepdims=True)


def error(cells, proportions):
    """Columns beyond the truth's, such as the unassigned, count as error."""
    truth = np.pad(shares(cells), ((0, 0), (0, proportions.shape[1] - cells.shape[1])))
    return divergences(truth, np.asarray(proportions, float)).mean()
