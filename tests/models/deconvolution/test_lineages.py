"""Fine states within lineages, on spots mixed from the atlas's cells with planted differences."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from littoral_models.atlas.levels import FOLDER, levels_of
from littoral_models.deconvolution.interface import Spots, State
from littoral_models.deconvolution.lineages.calls import tree_calls
from littoral_models.deconvolution.lineages.method import apply, fit
from littoral_models.deconvolution.lineages.patients import patient_states
from littoral_models.deconvolution.lineages.tree import CARCINOMA, EPITHELIUM, grow_tree
from littoral_models.deconvolution.model import SpotModel
from littoral_models.errors import InputError
from littoral_models.monitor import SILENT

FINE = {
    "Tregs": "FOXP3 IL2RA CTLA4 TNFRSF4 TIGIT FASN",
    "Naive": "CCR7 SELL LEF1 TCF7 CD3E",
    "Memory": "IL7R CD40LG KLRB1 CD3E CD2",
    "Effector": "CD8A CD8B GZMK CD3E CCL5",
    "Exhausted": "LAG3 PDCD1 CD8A CD3D CXCR6",
}
OTHERS = {
    "Fibroblasts": "COL1A1 COL1A2 DCN LUM COL3A1",
    "Myeloid": "C1QA C1QB CD68 CD14 AIF1",
    "Melanoma": "PMEL MLANA",
}
LISTS, HEAD, SIDE = {name: genes.split() for name, genes in (FINE | OTHERS).items()}, "T cells (unresolved)", 18


def tissue(depth=6000, seed=0, tumour=4, programme=None):
    """Spots, the listed states and the true shares. No spot holds exhausted cells or melanoma.

    `programme` raises some of the tumour's genes in half of the section, and others throughout.
    """
    rng, atlas = np.random.default_rng(seed), np.load(FOLDER / "human.npz")["genes"].astype(str)
    _, levels, classes = levels_of(atlas)
    named = np.isin(atlas, [*EPITHELIUM, "CD3G", "TRAC", "LCK", *(gene for own in LISTS.values() for gene in own)])
    kinds = [classes.index(name) for name in ("T", "fibroblast", "macrophage", "glandular epithelium")]
    kept = named | np.isin(np.arange(len(atlas)), np.argsort(-levels[:, kinds].mean(axis=1))[:1500])
    genes, (t_cell, *others) = atlas[kept], levels[kept][:, kinds].T
    fine = [np.where(np.isin(genes, LISTS[name][:4]), np.maximum(3 * t_cell, 1e-3), t_cell) for name in list(FINE)[:4]]
    profiles = np.array([*fine, *others]) * ~np.isin(genes, ["LAG3", "PDCD1", "CXCR6", "PMEL", "MLANA"])
    profiles[-1, genes == "FASN"] = 5e-3
    places = np.indices((SIDE, SIDE)).reshape(2, -1).T.astype(float)
    odds = np.exp(1.5 * np.sin(places @ rng.normal(0, 0.4, (2, 7)) + rng.uniform(0, 6, 7))) * [1, 1, 1, 1, 3, 2, tumour]
    truth = rng.multinomial(12, odds / odds.sum(axis=1, keepdims=True)) / 12
    rates = truth @ (profiles / profiles.sum(axis=1, keepdims=True))
    if programme is not None:
        half, own = (np.isin(np.arange(len(genes)), np.argsort(-others[-1])[part]) for part in programme)
        rates += 2 * truth[:, -1:] * profiles[-1] * (np.outer(places[:, 0] < SIDE / 2, half) + own)
    rates *= rng.lognormal(0, 0.4, (len(rates), 1))
    spots = Spots(
        sparse.csr_matrix(rng.poisson(depth * rates), dtype=np.float32), genes, np.zeros(SIDE**2, int), places
    )
    states = [State(name, np.flatnonzero(np.isin(genes, own))) for name, own in LISTS.items()]
    return spots, states, pd.DataFrame(truth, columns=[*list(FINE)[:4], "Fibroblasts", "Myeloid", CARCINOMA])


def table(result, values="proportions"):
    return pd.DataFrame(getattr(result.answers, values), columns=[*result.model.states, "unassigned"])


@pytest.fixture(scope="module")
def fitted():
    spots, states, truth = tissue()
    grown = grow_tree(spots, states, {})
    return spots, grown, fit(spots, grown.states), truth


def test_the_atlas_groups_a_fine_list_and_adds_the_carcinoma(fitted):
    spots, grown, result, truth = fitted
    assert [state.name for state in grown.states if state.parent == HEAD] == list(FINE)
    assert not result.contributions[0, spots.genes == "FASN"] and result.contributions[0, spots.genes == "FOXP3"]
    assert "Melanoma" not in result.model.states and any("Melanoma" in note for note in grown.notes)
    assert table(result)[CARCINOMA].corr(truth[CARCINOMA]) > 0.9


def test_a_tissue_without_epithelium_gets_no_carcinoma():
    spots, states, _ = tissue(tumour=0)
    assert CARCINOMA not in [state.name for state in grow_tree(spots, states, {}).states]


def test_a_coarse_list_stays_as_it_is(fitted):
    states = tissue()[1][2:]
    assert [state.name for state in grow_tree(fitted[0], states, {}).states] == [state.name for state in states]


def test_children_sum_to_their_parent_and_follow_the_truth(fitted):
    _, _, result, truth = fitted
    shares = table(result)
    assert np.allclose(shares[[*FINE, HEAD]].sum(axis=1), table(result.lineages)[HEAD], atol=1e-5)
    assert np.allclose(shares.sum(axis=1), 1, atol=1e-4)
    assert truth.corrwith(shares).dropna().min() > 0.6
    assert shares["Exhausted"].mean() < truth["Tregs"].mean() / 2
    low, high = (table(result, end)[truth.columns[:4]] for end in ("low", "high"))
    assert ((low <= truth[low.columns] + 1e-6) & (truth[low.columns] <= high)).to_numpy().mean() > 0.85


def test_fewer_counts_leave_more_unresolved_and_exclude_nothing(fitted):
    spots, states, _ = tissue(depth=300)
    result = fit(spots, grow_tree(spots, states, dict.fromkeys(FINE, "T cells")).states)
    assert table(result)[HEAD].mean() > 3 * table(fitted[2])[HEAD].mean()
    assert (tree_calls(result, spots.sections, 1)[0].calls[0, : len(FINE)] >= 0).all()
    assert (tree_calls(fitted[2], spots.sections, 1)[0].calls[0, :4] == 1).all()


def test_a_lone_state_does_not_take_its_whole_lineage(fitted):
    spots, truth, (tregs, *_, fibroblasts, myeloid, _) = fitted[0], fitted[3], tissue()[1]
    whole = State("T cells", np.flatnonzero(np.isin(spots.genes, ["CD3D", "CD3E", "CD3G", "TRAC", "LCK"])))
    shares = table(fit(spots, grow_tree(spots, [whole, tregs, fibroblasts, myeloid], {"Tregs": "T cells"}).states))
    assert shares["Tregs"].corr(truth["Tregs"]) > 0.7 and shares[HEAD].mean() > shares["Tregs"].mean()


def test_a_frozen_tree_gives_the_same_states(fitted):
    spots, _, result, _ = fitted
    arrays = result.model.to_arrays()
    again = apply(SpotModel.from_arrays(arrays), spots, np.arange(len(spots.genes)))
    assert table(again)[list(FINE)[:4]].corrwith(table(result)).dropna().min() > 0.95
    with pytest.raises(InputError, match="lineages"):
        SpotModel.from_arrays(arrays | {"parents": np.roll(np.arange(len(result.model.states)), 1)})


def test_known_levels_give_a_faint_gene_to_its_own_lineage(fitted):
    spots, _, result, _ = fitted
    lineages = result.lineages
    given = lineages.expression[:, spots.genes == "CTLA4"][:, 0] * lineages.answers.proportions.mean(axis=0)
    assert given[0] > 0.8 * given.sum()


def test_each_patients_tumour_states_stay_with_them_and_a_shared_programme_recurs():
    shared, lone = slice(20, 200, 3), slice(21, 200, 3)
    plans = [(shared, slice(200, 260)), (shared, slice(260, 320)), (lone, slice(320, 380)), (slice(0), slice(380, 440))]
    parts = [tissue(seed=seed, tumour=40, programme=plan) for seed, plan in enumerate(plans)]
    spots = replace(
        parts[0][0],
        counts=sparse.vstack([part[0].counts for part in parts], format="csr"),
        sections=np.arange(4).repeat(SIDE**2),
        positions=np.tile(parts[0][0].positions, (4, 1)),
    )
    found = patient_states(spots, grow_tree(spots, parts[0][1], {}).states, list("ABCD"), 0, SILENT)
    listed, result = found.tables["tumour_states"], fit(spots, found.states)
    assert list(listed["patient"]) == list("AABBCCD")
    assert set(listed["patient"][listed["patients_with_programme"] > 1]) == {"A", "B"}
    means = table(result)[listed["state"]].groupby(np.array(list("ABCD"))[spots.sections]).mean()
    is_own = means.index.to_numpy()[:, None] == listed["patient"].to_numpy()
    assert (means.to_numpy()[~is_own] == 0).all() and (means.to_numpy()[is_own] > 0.2).all()
    halves = table(result)[listed["state"][:2]][: SIDE**2].groupby(parts[0][0].positions[:, 0] < SIDE / 2).mean()
    assert (halves.max() > 2 * halves.min()).all() and halves.idxmax().nunique() == 2
    assert np.allclose(table(result).sum(axis=1), 1, atol=1e-4)
    assert not apply(result.model, spots, np.arange(len(spots.genes))).answers.proportions[:, -9:-2].any()
