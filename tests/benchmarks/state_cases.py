"""Spots mixed from single cells, in which two regions differ in composition and perhaps in one state's expression."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from littoral_models.analytics.cohorts.measures import compare_state_expression
from littoral_models.analytics.programmes.inputs import Expression
from littoral_models.analytics.programmes.state_specific import compare_sides
from littoral_models.analytics.units import make_units
from littoral_models.deconvolution.additive.method import fit
from littoral_models.deconvolution.interface import Spots, State
from tests.benchmarks.cases import read_cells, usual_markers
from tests.benchmarks.tissue_trials import broad_regions, fields, grid, study

CELLS, DEPTH, RARE, PLANTED = 10, 5000, 0.05, 20


def own_genes(profiles, state, rng):
    """Twenty of the 100 genes that are most the state's own."""
    others = np.delete(profiles, state, axis=0).mean(axis=0)
    return rng.choice(np.argsort(-profiles[state] / (others + 5e-5))[:100], PLANTED, replace=False)


def mixed_section(cells, rng, sides, state, fold=1.0, planted=(), side=40, rare=RARE, depth=DEPTH):
    """`state` is 5% of the cells, and the others share the rest. Each state's odds differ up to fourfold by side.

    The `planted` genes are `fold` times as high on side 1, in `state`.
    """
    points, count = grid(side), len(cells.states)
    shift = np.random.default_rng(state).permutation(np.linspace(-1, 1, count)) * np.log(2)
    shift[state] = np.log(2)
    odds = np.exp(0.7 * fields(points, 3, count, rng) + np.outer(2 * sides - 1, shift))
    for _ in range(10):
        odds /= odds.sum(axis=1, keepdims=True)
        odds[:, state] *= rare / odds[:, state].mean()
    numbers = rng.multinomial(np.maximum(rng.poisson(CELLS, len(points)), 2), odds / odds.sum(axis=1, keepdims=True))
    rates, rna = np.zeros((len(points), len(cells.genes)), np.float32), np.zeros(numbers.shape)
    for code in range(count):
        spot = np.arange(len(points)).repeat(numbers[:, code])
        drawn = rng.choice(np.flatnonzero(cells.codes == code), len(spot))
        own = sparse.csr_matrix((np.ones(len(spot), np.float32), (spot, drawn)), (len(points), len(cells.codes)))
        own = (own @ cells.counts).toarray()
        if code == state:
            own[np.ix_(sides == 1, planted)] *= fold
        rates, rna[:, code] = rates + own, own.sum(axis=1)
    counts = rng.poisson(rates * (depth / np.median(rna.sum(axis=1))))
    return sparse.csr_matrix(counts, dtype=np.float32), points


def fitted_shares(data, markers):
    states = [State(name, np.flatnonzero(np.isin(data.genes, genes))) for name, genes in markers.items()]
    found = fit(Spots(data.counts, data.genes, data.sections, data.positions), states)
    rna = np.nan_to_num(found.answers.proportions) * found.cell_size
    return rna / rna.sum(axis=1, keepdims=True)


def real_cells(data, file, column):
    """Half of the cells, with their 3,000 commonest genes and the markers, which come from the other half."""
    for_markers, cells = read_cells(data, file, column, 40)[0].split(np.random.default_rng(0))
    markers = usual_markers(for_markers)
    kept = np.isin(cells.genes, np.concatenate(list(markers.values())))
    kept[np.argsort(-cells.counts.getnnz(axis=0))[:3000]] = True
    return type(cells)(cells.counts[:, kept], cells.codes, cells.states, tuple(np.array(cells.genes)[kept])), markers


def profiles_of(cells):
    sums = np.stack([np.asarray(cells.counts[cells.codes == code].sum(axis=0))[0] for code in range(len(cells.states))])
    return sums / sums.sum(axis=1, keepdims=True)


def between_regions(cells, rng, state, markers, fold=1.0):
    """Each gene's p-value in one section, and the planted genes."""
    sides, planted = broad_regions(grid(40), rng), own_genes(profiles_of(cells), state, rng)
    counts, points = mixed_section(cells, rng, sides, state, fold, planted)
    data = Expression(counts, np.array(cells.genes), np.zeros(len(points), int), points)
    units = make_units(points, data.sections, sides)
    return compare_sides(data, fitted_shares(data, markers), units, [state])[0]["p_value"], planted


def between_groups(cells, rng, state, markers, fold=1.0, patients=12, side=20):
    """Half the patients are on side 1 throughout. Each has its own depth, and genes that vary with an s.d. of 0.2."""
    cohort, patient, treated = study(side**2, patients, sections=1)
    planted, parts = own_genes(profiles_of(cells), state, rng), []
    for code in range(patients):
        own = cells.counts @ sparse.diags(rng.lognormal(0, 0.2, len(cells.genes)).astype(np.float32))
        sides, rare = treated[patient == code].astype(int), RARE * (4 / 3 if treated[patient == code][0] else 2 / 3)
        options = {"side": side, "rare": rare, "depth": DEPTH * rng.lognormal(0, 0.3)}
        parts.append(mixed_section(replace(cells, counts=own.tocsr()), rng, sides, state, fold, planted, **options))
    counts, points = zip(*parts, strict=True)
    data = Expression(sparse.vstack(counts, format="csr"), np.array(cells.genes), patient, np.vstack(points))
    tests = compare_state_expression(cohort, data, fitted_shares(data, markers), [state], patient >= 0)[0].tests
    return tests.set_index("gene").loc[data.genes].reset_index()["p_value"], planted
