"""A change of labels reaches all that it should, and nothing else."""

import os

import numpy as np
import pandas as pd
import pytest

from littoral.errors import BadInputError
from tests.end_to_end.curating import ANALYSES, RENAMING, STEPS, Curation
from tests.small_data import typed_section


@pytest.fixture(scope="module")
def cells(lab):
    return lab.simulate_cells(cells=600, sections=2, zones=4, layout="layers", genes=40, types=4, seed=21)


@pytest.fixture(scope="module")
def typed(lab, cells):
    reference = cells.to_anndata()
    names = dict(zip(reference.obs["true_cell_type"].cat.categories, ["Tumour", "T", "B", "Stroma"], strict=True))
    reference.obs["label"] = reference.obs["true_cell_type"].cat.rename_categories(names)
    return lab.annotate(cells, reference=reference, label="label")


@pytest.fixture(scope="module")
def zones(lab, cells):
    return lab.find_zones(cells, zones=4)


@pytest.fixture(scope="module")
def hubs(lab, cells):
    return lab.find_hubs(cells, label="true_cell_type", hubs=4)


@pytest.fixture(scope="module")
def fit(lab):
    spots = lab.simulate_spots(spots=150, sections=2, states=3, genes=120, seed=31)
    return lab.deconvolve(spots, markers=spots)


def relabelled(result, column, labels):
    adata = result.to_anndata()
    adata.obs[column] = labels
    return adata


def counts_of(result, column):
    return result[f"{column}_counts"].groupby(column, observed=True)["cells"].sum().to_dict()


@pytest.mark.parametrize("seed", range(int(os.environ.get("CURATION_SEEDS", "1"))))
@pytest.mark.parametrize(("fixture", "column"), [("zones", "zone"), ("hubs", "hub"), ("typed", "cell_type")])
def test_any_chain_of_steps_gives_the_rows_counts_and_model_that_pandas_does(
    lab, cells, request, fixture, column, seed
):
    curation = Curation(lab, request.getfixturevalue(fixture), column, [seed, len(column)])
    for steps in (RENAMING, STEPS):
        curation.play(steps, turn=seed + list(ANALYSES).index(column))
        curation.check_model(cells)


def test_renaming_leaves_fixed_words_and_other_labellings_alone(lab):
    section = typed_section(rows=300)
    section.obs["cell_type"] = section.obs["cell_type"].cat.rename_categories({"T cell": "GENE1", "Mono/Macro": "1"})
    regions = lab.find_regions(section, tumour_states=["Tumour"])
    chain = lab.distance_profiles(lab.find_contacts(regions), origin="Tumour", features=["1", "GENE2"])
    renamed = lab.rename_labels(chain, {"Tumour": "DCIS", "1": "GENE1", "GENE1": "1"}, column="cell_type")
    titles = [chart.title for step in renamed.view.steps for chart in step.stored.charts]
    assert {"Tumour, margin and stroma", "By distance from DCIS"} <= set(titles)
    assert list(renamed["contacts"]["state"]) == list(
        chain["contacts"]["state"].replace(renamed.view.steps[-1].parameters["names"])
    )
    assert set(renamed["distance_profiles"]["feature"]) == {"GENE1", "GENE2"}

    # A type now named as a gene in the same column can no longer be told from it.
    again = lab.rename_labels(lab.rename_labels(renamed, {"GENE1": "GENE2"}), {"GENE2": "NK"})
    assert "distance_profiles" not in again.view.table_names and "distance_profiles" in again.notes[-1]


def test_the_parts_of_merged_zones_take_the_new_name_in_the_result_and_its_model(lab, cells, zones):
    merged = lab.rename_labels(
        lab.rename_labels(zones, {"zone_4": "Core", "zone_2": "Core"}), {"Core": "All", "zone_1": "All"}
    )
    applied, finest = lab.find_zones(cells, model=merged), merged["zone_levels"]["level"].iloc[-1]
    parts = merged[finest].astype(str)
    assert (
        parts.nunique() == zones[finest].nunique() and (parts.str.partition(".")[0] == merged["zone"].astype(str)).all()
    )
    assert list(applied[finest]) == list(parts) and applied.facts["zones"] == 2
    assert (
        merged["zone_levels"].query("level == @finest").set_index("label")["cells"].to_dict()
        == parts.value_counts().reindex(merged[finest].cat.categories, fill_value=0).to_dict()
    )


@pytest.mark.parametrize("in_scanpy", [False, True])
def test_the_lineage_follows_a_corrected_type(lab, typed, in_scanpy):
    types, lineages = typed["cell_type"].astype(object), typed["cell_lineage"].astype(object)
    rows = types.index[types == "T"]
    changed = pd.Series(["Tumour"] * 5 + ["Mast"] * 5, rows[:10], name="cell_type")
    labels = changed.combine_first(types)
    result = lab.upload(relabelled(typed, "cell_type", labels)) if in_scanpy else lab.add_columns(typed, changed)
    assert list(result["cell_lineage"][rows[:11]]) == [lineages[types == "Tumour"].mode()[0]] * 5 + ["Mast"] * 5 + [
        lineages[rows[10]]
    ]
    assert result["cell_type_confidence"][rows[:10]].isna().all()
    assert counts_of(result, "cell_type") == labels.value_counts().to_dict()
    merged = lab.rename_labels(result, {"B": "Tumour"}, column="cell_type")
    assert set(merged["cell_lineage"][types == "B"]) == {lineages[types == "Tumour"].mode()[0]}


def test_every_type_has_markers_after_it_is_divided_merged_or_added(lab, cells, typed):
    merged = lab.rename_labels(typed, {"T": "Lymphoid", "B": "Lymphoid"})
    finer = lab.subcluster(merged, "Lymphoid", resolution=0.2)
    added = lab.add_columns(finer, pd.Series("Mast", typed["cell_type"].index[:20], name="cell_type"))
    for result in (merged, finer, added):
        for table in ("cell_type_markers", "cell_type_profiles"):
            assert set(result[table]["cell_type"]) == set(result["cell_type"].dropna())
    marker = merged["cell_type_markers"].query("cell_type == 'Lymphoid'").iloc[0]
    counts = cells.to_anndata()[(merged["cell_type"] == "Lymphoid").to_numpy(), marker["gene"]].X.toarray()
    assert marker["share_detected"] == pytest.approx((counts > 0).mean(), abs=0.1)


@pytest.mark.parametrize("in_scanpy", [False, True])
def test_a_hub_model_follows_states_whose_names_were_swapped(lab, fit, in_scanpy, tmp_path):
    hubs, (first, second, third, _) = lab.find_hubs(fit, hubs=3), fit["proportions"]
    hubs.export_model(before := tmp_path / "hubs.safetensors")

    def swapped(result):
        if not in_scanpy:
            return lab.rename_labels(result, {first: second, second: first}, column="proportions")
        adata = result.to_anndata()
        adata.obsm["proportions"] = adata.obsm["proportions"].rename(columns={first: second, second: first})
        return lab.upload(adata)

    after = swapped(hubs)
    assert after["states"].set_index("state")["mean_proportion"][first] == pytest.approx(
        fit["proportions"][second].mean(), rel=1e-4
    )
    assert after["proportions_high"][first].equals(fit["proportions_high"][second])
    for source, model in [(after, after), (after, before), (swapped(fit), hubs), (fit, after.to_anndata())]:
        assert list(lab.find_hubs(source, model=model)["hub"]) == list(hubs["hub"])
    elsewhere = lab.deconvolve(lab.simulate_spots(spots=150, sections=2, states=3, genes=120, seed=31), model=after)
    assert (lab.find_hubs(elsewhere, model=after)["hub"].astype(str) == hubs["hub"].astype(str)).mean() > 0.8
    with pytest.raises(BadInputError, match="merged afterwards"):
        lab.find_hubs(lab.rename_labels(fit, {second: third}, column="proportions"), model=hubs)


def test_moved_rows_and_columns_change_no_table(lab, fit):
    chain = lab.colocalise(fit)
    adata = chain.to_anndata()[::-1].copy()
    adata.obsm["proportions"] = adata.obsm["proportions"].iloc[:, ::-1]
    moved = lab.upload(adata)
    assert moved["proportions"].equals(fit["proportions"][::-1])
    assert all(moved[name].equals(chain[name]) for name in chain.view.table_names)


def test_a_section_renamed_in_scanpy_reaches_its_tables(lab, zones):
    names = {"section_1": "section_2", "section_2": "left"}
    renamed = lab.upload(relabelled(zones, "section", zones["section"].cat.rename_categories(names)))
    sizes = renamed["zone_counts"].groupby("section", observed=True)["cells"].sum()
    assert sizes.to_dict() == renamed["section"].value_counts().to_dict()


def test_merging_back_keeps_what_the_whole_did_meanwhile(lab, typed):
    types = typed["cell_type"].astype(object)
    both = lab.rename_labels(typed, {"T": "Lymphoid", "B": "Lymphoid"})
    part = lab.subcluster(lab.subset(both, keep={"cell_type": ["Lymphoid", "Tumour"]}), "Lymphoid", resolution=0.2)
    own = pd.Series("Doublet", [types.index[types == name][0] for name in ("T", "Tumour")], name="cell_type")
    whole = lab.add_columns(lab.rename_labels(both, {"Tumour": "DCIS"}), own)
    finer = part["cell_type"].astype(object).loc[lambda labels: labels != "Tumour"]
    expected = own.combine_first(finer).combine_first(whole["cell_type"].astype(object))
    for source, piece in [
        (whole, part),
        (whole, part.to_anndata()),
        (whole.to_anndata(), part),
        (whole.to_anndata(), part.to_anndata()),
    ]:
        assert lab.merge_labels(source, piece)["cell_type"].dropna().to_dict() == expected.dropna().to_dict()


@pytest.mark.parametrize("into", ["", "niche"])
def test_two_parts_numbered_labels_stay_apart(lab, hubs, into):
    whole = hubs
    parts = [
        lab.find_hubs(lab.subset(hubs, sections=[name]), label="true_cell_type", hubs=2)
        for name in hubs["section"].cat.categories
    ]
    for part in (*parts, parts[1]):
        whole = lab.merge_labels(whole, part, into=into)
    labels = whole[into or "hub"]
    assert labels.nunique() == 4 and (whole["section"].groupby(labels, observed=True).nunique() == 1).all()
    with pytest.raises(BadInputError, match="another prefix"):
        lab.merge_labels(lab.merge_labels(hubs, parts[0], prefix="fine "), parts[1], prefix="fine ")


def test_own_labels_outlive_any_rerun(lab, cells, typed):
    ids, by_type = typed["cell_type"].index, {"label": "cell_type", "hubs": 2}
    drawn = lab.add_columns(typed, pd.Series("Necrosis", ids[:30], name="hub"))
    hubs = lab.add_columns(lab.find_hubs(drawn, **by_type), pd.Series("Fold", ids[30:40], name="hub"))
    retyped = lab.annotate(hubs, model=typed)
    assert "hub" not in retyped.view.column_names
    again = lab.find_hubs(retyped.to_anndata(), **by_type)
    assert list(again["hub"][:40]) == ["Necrosis"] * 30 + ["Fold"] * 10
    assert again["hub_frequency"].groupby("hub")["rows"].sum().to_dict() == again["hub"].value_counts().to_dict()

    # A whole labelling of the user's would undo the rerun, and moves aside.
    whole = cells["true_cell_type"].rename("cell_type")
    plain = relabelled(cells, "cell_type", whole)
    for source, column in [(lab.add_columns(typed, whole), "cell_type_by_user"), (plain, "cell_type_uploaded")]:
        twice = lab.annotate(lab.annotate(source, model=typed), model=typed, seed=1)
        assert list(twice[column]) == list(whole) and set(twice["cell_type"].dropna()).isdisjoint(whole)
        assert list(np.asarray(twice.to_anndata().obs[column])) == list(whole)
