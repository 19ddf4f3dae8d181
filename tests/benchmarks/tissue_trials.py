"""Small simulated studies. Each gives p-values: under its null with `effect=False`, else with the stated effect.

Every null but Moran's is spatially autocorrelated, and the cohorts' nulls have patient effects.
"""

import numpy as np
import pandas as pd
from scipy import sparse, special

from littoral_models.analytics.cohorts import measures
from littoral_models.analytics.cohorts.design import make_cohort
from littoral_models.analytics.mixed_model import MixedModel
from littoral_models.analytics.neighbourhood.colocalisation import colocalise
from littoral_models.analytics.neighbourhood.contacts import compare_contacts, find_contacts
from littoral_models.analytics.neighbourhood.moran import morans_i
from littoral_models.analytics.neighbourhood.ripley import cross_k
from littoral_models.analytics.neighbourhood.touching import touching_graph
from littoral_models.analytics.programmes.inputs import Expression
from littoral_models.analytics.programmes.state_specific import compare_sides
from littoral_models.analytics.signalling.cellphonedb import score_interactions
from littoral_models.analytics.signalling.neighbours import SignallingData, spatial_signals, state_rates
from littoral_models.analytics.signalling.partners import match_interactions
from littoral_models.analytics.tissue import Labels, Tissue
from littoral_models.analytics.units import make_units
from littoral_models.genes.expression import log_normalise
from littoral_models.genes.matching import GeneIndex

WAVES = 60
TOP_SHARE = 0.05
SECRETED_RANGE = 6.0  # 100 µm, where cells lie 17 µm apart
HUB_SETTINGS = {"hubs": None, "neighbours": 30, "resolution": 1.0, "min_difference": 0.2}
STATES = tuple("ABCDEF")


def fields(points, length, columns, rng):
    """Independent Gaussian fields of unit variance, whose correlation falls to 0.6 at `length`."""
    phases = (points @ rng.normal(0, 1 / length, (2, WAVES * columns))).astype(np.float32)
    waves = np.cos(phases + rng.uniform(0, 2 * np.pi, WAVES * columns).astype(np.float32))
    return waves.reshape(len(points), columns, WAVES).sum(axis=2) * np.sqrt(2 / WAVES)


def layered_fields(points, angle, columns, rng):
    """Fields that reach ten times as far along the layers as across them."""
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return fields(points @ turn / [1, 10], 3, columns, rng)


def between_layers(points, layering, genes, rng):
    """P-values of each of the genes' fields between the top third of `layering` and the rest: as is, and raised."""
    sides = (layering > np.quantile(layering, 2 / 3)).astype(int)
    units, rates = make_units(points, np.zeros(len(points), int), sides), 5 * np.exp(0.4 * genes)
    sums = units.members @ rng.poisson(np.c_[rates, rates * (1 + 0.3 * sides[:, None])]).astype(np.float32)
    model = MixedModel(units, units.sizes.astype(float))
    return model.side_p_values(sums, np.diff(model.side_weights @ sums, axis=0)[0]).reshape(2, -1)


def grid(side, sections=1):
    return np.tile(np.indices((side, side)).reshape(2, -1).T.astype(float), (sections, 1))


def scatter(cells, rng):
    """One cell to a unit of area."""
    return rng.random((cells, 2)) * np.sqrt(cells)


def draw(logits, rng):
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def sections_of(rows, sections=1):
    return Labels(np.repeat(np.arange(sections), rows // sections), tuple(f"S{n}" for n in range(sections)))


def cells_of(types, points, sections=1):
    return Tissue.of_types(Labels(types, STATES[: types.max() + 1]), sections_of(len(types), sections), points)


def spots_of(shares, points, sections=1):
    return Tissue(shares.astype(np.float32), STATES[: shares.shape[1]], sections_of(len(shares), sections), points)


def interactions(genes, *pairs):
    table = pd.DataFrame(pairs, columns=["ligand", "receptor"])
    return match_interactions(table, GeneIndex(genes), np.ones(len(genes), bool))


def logged(counts):
    return sparse.csr_matrix(np.log1p(counts).astype(np.float32))


def row(table, **labels):
    (place,) = np.flatnonzero(np.all([table[name] == label for name, label in labels.items()], axis=0))
    return table.iloc[place]


def two_rare(own):
    """Shares in which A and B are independent: neither takes room from the other."""
    shares = special.expit(own - 1) / 2
    return np.c_[shares, 1 - shares.sum(axis=1)]


def colocalisation(rng, effect):
    """900 spots with patches 2 spots in scale; two states' fields correlate at 0.5."""
    points = grid(30)
    own = fields(points, 2, 2, rng)
    own[:, 1] = 0.5 * own[:, 0] + np.sqrt(0.75) * own[:, 1] if effect else own[:, 1]
    tissue = spots_of(two_rare(own + rng.normal(0, 0.3, own.shape)), points)
    return row(colocalise(tissue, touching_graph(tissue)), state="A", partner="B")["p_value"]


def contacts(rng, effect):
    """1,500 cells; two patchy types, a sixth of the cells each, follow one field and not two."""
    points = scatter(1500, rng)
    own = 1.5 * fields(points, 2, 2, rng)
    tissue = cells_of(draw(np.log(two_rare(own[:, [0, 0]] if effect else own)), rng), points)
    return row(find_contacts(tissue, touching_graph(tissue)), state="A", partner="B")["p_value"]


def contacts_between_zones(rng, effect):
    """1,500 cells; the partner type, itself patchy, is three times as likely in one of two patchy zones."""
    points = scatter(1500, rng)
    own = fields(points, 3, 2, rng)
    zones = (own[:, 0] > 0).astype(int)
    logits = np.c_[np.zeros(1500), 0.5 * own[:, 1] - 1.5 + effect * np.log(3) * zones, np.zeros(1500)]
    tissue = cells_of(draw(logits, rng), points)
    table = compare_contacts(tissue, touching_graph(tissue), Labels(zones, ("1", "2")))
    return row(table, state="A", partner="B", region="2")["p_value"]


def broad_regions(points, rng):
    """Halves of the section, or a band across it, in any direction."""
    along = pd.Series(points @ rng.standard_normal(2)).rank(pct=True).to_numpy()
    return (along > 0.5 if rng.random() < 0.5 else np.abs(along - 0.5) < 1 / 6).astype(int)


def contacts_between_broad_regions(rng, effect, length=None):
    """1,500 cells; the partner type, in patches 1 to 10 cells in scale, is six times as likely in a half or a band."""
    points = scatter(1500, rng)
    own, zones = fields(points, length or 10 ** rng.random(), 1, rng)[:, 0], broad_regions(points, rng)
    logits = np.c_[np.zeros(1500), 0.5 * own - 2 + effect * np.log(6) * zones, np.zeros(1500)]
    tissue = cells_of(draw(logits, rng), points)
    table = compare_contacts(tissue, touching_graph(tissue), Labels(zones, ("1", "2")))
    return row(table, state="A", partner="B", region="2")["p_value"]


def moran(rng, effect):
    """900 spots; a gene with 0.3 counts a spot whose log rate has a smooth s.d. of 0.6."""
    points = grid(30)
    counts = rng.poisson(0.3 * np.exp(effect * 0.6 * fields(points, 3, 1, rng)))
    tissue = spots_of(np.ones((900, 1)), points)
    return morans_i(tissue, touching_graph(tissue), logged(counts), ["gene"], tissue.analysed)["p_value"][0]


def ripley(rng, effect):
    """1,500 cells; ligand and receptor, each in a sixth of the cells, follow one field and not two."""
    points = scatter(1500, rng)
    own = 1.5 * fields(points, 2, 2, rng)
    positive = rng.random((1500, 2)) < special.expit((own[:, [0, 0]] if effect else own) - 2.2)
    tissue = cells_of(np.zeros(1500, int), points)
    return cross_k(tissue, *positive.T, tissue.analysed).p_value


def published_signalling(rng, effect):
    """1,500 cells of four patchy types, with patchy genes; ligand and receptor are each 1.7 times higher in one."""
    points = scatter(1500, rng)
    own = fields(points, 4, 6, rng)
    types = draw(2 * own[:, :4], rng)
    counts = rng.poisson(np.exp(0.5 * own[:, 4:] + effect * np.log(1.7) * (types[:, None] == [0, 1])))
    tests = score_interactions(
        cells_of(types, points), logged(counts), interactions(["L", "R"], ("L", "R")), TOP_SHARE
    ).tests
    found = tests[(tests["sender"] == "A") & (tests["receiver"] == "B")]
    return found["p_value"].iloc[0] if len(found) else 1.0


def published_signalling_in_spots(rng, effect):
    """900 spots of four patchy states, with patchy genes; ligand and receptor are each 2.5 times higher in one."""
    points = grid(30)
    own = fields(points, 3, 6, rng)
    shares = special.softmax(2 * own[:, :4], axis=1)
    counts = rng.poisson(2 * np.exp(0.4 * own[:, 4:]) * (1 + effect * 1.5 * shares[:, :2]))
    tests = score_interactions(
        spots_of(shares, points), logged(counts), interactions(["L", "R"], ("L", "R")), TOP_SHARE
    ).tests
    return row(tests, sender="A", receiver="B")["p_value"]


def neighbour_signals(tissue, counts, kind, regions=None):
    """The tests of one pair of genes. The third column of `counts` stands for all other genes."""
    table = pd.DataFrame({"ligand": ["L"], "receptor": ["R"], "range": [kind]})
    found, totals = match_interactions(table, GeneIndex(["L", "R"]), np.ones(2, bool)), counts.sum(axis=1, dtype=float)
    own = sparse.csr_matrix(counts[:, :2], dtype=np.float32)
    rates = state_rates(own, totals, tissue.shares)
    mixtures = (tissue.shares, rates) if tissue.types is None else None
    scored = score_interactions(tissue, log_normalise(own, 100, totals), found, TOP_SHARE, regions, mixtures=mixtures)
    inputs = SignallingData(tissue, own, totals, tissue.shares, rates, touching_graph(tissue), SECRETED_RANGE)
    return spatial_signals(inputs, scored.tests.drop(columns=["z", "p_value", "fdr"]), regions)


def signalling_p(tissue, rates, rng, kind, receiver="B"):
    """Depth varies smoothly, by a factor of 1.5. A signal that cannot be tested counts as not found."""
    depth = np.exp(0.4 * fields(tissue.points, 5, 1, rng) + rng.normal(0, 0.3, (len(rates), 1)))
    tests = neighbour_signals(tissue, rng.poisson(depth * np.c_[rates, np.full(len(rates), 100)]), kind)
    return tests.query("sender == 'A' and receiver == @receiver")["p_value"].fillna(1).min(skipna=False)


def typed_signals(rng, layout=False, coexpression=False, induction=False, kind="contact", receiver="B"):
    points = scatter(2000, rng)
    own = fields(points, 3, 4, rng)
    types = draw(np.log(two_rare(1.5 * own[:, [0, 0 if layout else 1]])), rng)
    tissue, sides = cells_of(types, points), types[:, None] == [0, STATES.index(receiver)]
    rates = np.exp(0.7 * own[:, [2, 2 if coexpression else 3]]) * np.where(sides, 2, 0.2)
    rates[:, 0] *= 1 + induction * 3 * sides[:, 0] * (touching_graph(tissue) @ sides[:, 1] > 0)
    return signalling_p(tissue, rates, rng, kind, receiver)


def signalling_by_induction(rng, effect):
    """2,000 cells, with patchy types and genes; the ligand is four times as high in senders that touch a receiver."""
    return typed_signals(rng, induction=effect)


def signalling_between_neighbours(rng, effect):
    """The same, where sender and receiver, a sixth of the cells each, follow one field under the null too."""
    return typed_signals(rng, layout=True, induction=effect)


def signalling_by_coexpression(rng, effect):
    """The same cells; a secreted ligand and its receptor follow one field, with an s.d. of 0.7 in log rate."""
    return typed_signals(rng, coexpression=effect, kind="secreted")


def signalling_to_itself(rng, effect):
    """The same cells; a membrane-bound ligand and its receptor follow one such field within one type."""
    return typed_signals(rng, coexpression=effect, receiver="A")


def signalling_between_spots(rng, effect, layout=False):
    """1,600 spots, with patchy states and genes; the sender's ligand and the receiver's receptor follow one field."""
    points = grid(40)
    own = fields(points, 2, 4, rng)
    shares = two_rare(own[:, [0, 0 if layout else 1]] + rng.normal(0, 0.3, (1600, 2)))
    rates = 0.3 + 20 * shares[:, :2] * np.exp(0.5 * own[:, [2, 2 if effect else 3]])
    return signalling_p(spots_of(shares, points), rates, rng, "secreted")


def signalling_between_neighbouring_spots(rng, effect):
    """The same spots, where sender and receiver follow one field under the null too."""
    return signalling_between_spots(rng, effect, layout=True)


def mixed_spots(rng, points, sides, fold, variation=1.0, genes=60):
    """Four patchy states with patchy genes. The first is 5% of the RNA and three times as common on side 1, where
    its own first gene is also `fold` times as high. The shares that are returned are a little wrong.
    """
    shares = special.softmax(0.7 * fields(points, 3, 4, rng) + np.outer(sides - 0.5, [1.1, -1, 0, 0.5]), axis=1)
    shares[:, 0] *= 0.05 / shares[:, 0].mean()
    shares /= shares.sum(axis=1, keepdims=True)
    profiles = rng.lognormal(0, 0.3, (4, genes)) * np.where(np.arange(genes) % 4 == np.arange(4)[:, None], 20, 1)
    rates = shares @ profiles
    rates[:, 0] += (fold - 1) * sides * shares[:, 0] * profiles[0, 0]
    counts = rng.poisson(2 * rates * variation * np.exp(0.2 * fields(points, 3, genes, rng)))
    estimated = shares * np.exp(0.1 * fields(points, 3, 4, rng))
    return sparse.csr_matrix(counts, dtype=np.float32), estimated / estimated.sum(axis=1, keepdims=True)


def state_expression_between_regions(rng, effect):
    """900 spots; a marker of a state at 5% is three times as high in a half or a band, where the state is commoner."""
    points = grid(30)
    sides = broad_regions(points, rng)
    counts, shares = mixed_spots(rng, points, sides, 1 + 2 * effect)
    data = Expression(counts, np.arange(60).astype(str), np.zeros(900, int), points)
    p = compare_sides(data, shares, make_units(points, data.sections, sides), [0])[0]["p_value"]
    return p[0] if effect else p[::4].dropna()


def state_expression_between_groups(rng, effect):
    """Six patients a group, 225 spots each; such a marker is three times as high, with a patient s.d. of 0.2."""
    cohort, patient, treated = study(225, sections=1)
    points = grid(15, 12) + 100 * patient[:, None]
    counts, shares = mixed_spots(rng, points, treated, 1 + 2 * effect, rng.lognormal(0, 0.2, (12, 60))[patient])
    data = Expression(counts, np.arange(60).astype(str), patient)
    return row(measures.compare_state_expression(cohort, data, shares, [0], patient >= 0)[0].tests, gene="0")["p_value"]


def study(rows, patients=12, sections=2):
    """Half the patients are treated. Gives the cohort, and each row's patient and whether it is treated."""
    section = np.repeat(np.arange(patients * sections), rows)
    patient = section // sections
    treated = patient >= patients // 2
    groups = pd.Series(np.where(treated, "treated", "control"), name="group")
    return make_cohort(pd.Series(section), pd.Series(patient), groups), patient, treated


def cohort_composition(rng, effect):
    """Six patients a group, two sections each; a state's odds double, with a patient s.d. of 0.3 in log odds."""
    cohort, patient, treated = study(200)
    logits = np.zeros((len(patient), 4))
    logits[:, 0] = rng.normal(0, 0.3, 12)[patient] + rng.normal(0, 0.15, 24)[cohort.samples]
    logits[:, 0] += effect * np.log(2) * treated
    tissue = cells_of(draw(logits, rng), None, 24)
    return row(measures.compare_composition(cohort, {"state": tissue}, tissue.analysed).tests, state="A")["p_value"]


def cohort_colocalisation(rng, effect):
    """Six patients a group, 400 spots each; two fields correlate at 0.6 and not 0, with a patient s.d. of 0.15."""
    cohort, patient, treated = study(400, sections=1)
    points = grid(20, 12)
    own = fields(points + 100 * patient[:, None], 1.5, 2, rng)
    together = np.clip(rng.normal(0, 0.15, 12)[patient] + effect * 0.6 * treated, -1, 1)
    own[:, 1] = together * own[:, 0] + np.sqrt(1 - together**2) * own[:, 1]
    tissue = spots_of(two_rare(own), points, 12)
    tests = measures.compare_colocalisation(cohort, tissue, touching_graph(tissue), tissue.analysed).tests
    return row(tests, state="A", partner="B")["p_value"]


def cohort_expression(rng, effect):
    """Six patients a group; a gene doubles, with a patient s.d. of 0.3 in log rate and unequal depths."""
    cohort, patient, treated = study(10)
    spread = np.r_[0.3, rng.lognormal(np.log(0.3), 0.3, 119)]
    rates = np.exp(rng.normal(0, spread, (12, 120)) + rng.normal(0, 0.5, (12, 1)))[patient]
    rates[:, 0] *= 1 + effect * treated
    data = Expression(sparse.csr_matrix(rng.poisson(6 * rates)), np.arange(120).astype(str), cohort.samples)
    return row(measures.compare_expression(cohort, data, patient >= 0).tests, gene="0")["p_value"]


def cohort_signalling(rng, effect):
    """Six patients a group; the sender's ligand rises 2.5-fold, with a patient s.d. of 0.3 in log rate."""
    cohort, patient, treated = study(60)
    types = rng.integers(3, size=len(patient))
    rates = np.exp(rng.normal(0, 0.3, (12, 2)))[patient]
    rates[:, 0] *= 1 + effect * 1.5 * (treated & (types == 0))
    tissue, found = cells_of(types, None, 24), interactions(["L", "R"], ("L", "R"))
    tests = measures.compare_signalling(
        cohort, tissue, logged(rng.poisson(rates)), found, tissue.analysed, TOP_SHARE
    ).tests
    return row(tests, sender="A", receiver="B")["p_value"]


TRIALS = (
    colocalisation,
    contacts,
    contacts_between_zones,
    contacts_between_broad_regions,
    moran,
    ripley,
    signalling_by_induction,
    signalling_between_neighbours,
    signalling_by_coexpression,
    signalling_to_itself,
    signalling_between_spots,
    signalling_between_neighbouring_spots,
    published_signalling,
    published_signalling_in_spots,
    state_expression_between_regions,
    state_expression_between_groups,
    cohort_composition,
    cohort_colocalisation,
    cohort_expression,
    cohort_signalling,
)


def rejected(trial, effect, simulations):
    """The share of simulations that reach the 5% level."""
    return float(np.mean(np.hstack([trial(np.random.default_rng(seed), effect) for seed in range(simulations)]) < 0.05))
