"""Tissue structure, neighbourhoods, signalling and cohorts, as a user calls them."""

from contextlib import nullcontext

import anndata
import numpy as np
import pandas as pd
import pytest
from markupsafe import escape
from scipy import sparse

from littoral.errors import BadInputError
from tests.benchmarks.analyses import against_the_pathologist, her2st_margins, lung_signals
from tests.benchmarks.tissue_trials import draw, row, scatter

TYPES = ["Tumour", "T <b>cell</b>", "Mono/Macro", "$B$"]
TUMOUR, T_CELL, MACROPHAGE, B_CELL = TYPES
GENES = ["Epcam", "Cd3e", "Lyz2", "Ms4a1", "Cxcl13", "Cxcr5", "Tgfb1", "Tgfbr1", "Tgfbr2", "Ifng", "Actb", "Gapdh"]
PAIRS = pd.DataFrame({"ligand": ["CXCL13", "TGFB1", "IL2"], "receptor": ["CXCR5", "TGFBR1+TGFBR2", "IL2RA"]})


def section(patient, cells=500):
    """Tumour lies left. Treated mice have more T cells, which make more Cxcl13 and Ifng and gather with B cells.

    T cells make twice as much Cxcl13 in the follicles.
    """
    rng = np.random.default_rng(patient)
    points, treated = scatter(cells, rng) * np.sqrt(500 / cells), patient >= 5
    left, follicles = points[:, 0] < 8, np.sin(points[:, 1]) > 0.3
    logits = np.c_[np.where(left, 3, -4), np.full(cells, treated - 1.0), np.zeros(cells), 3 * follicles - 2]
    logits[:, 1] += treated * (3 * follicles - 1.5)
    types = draw(logits + rng.normal(0, 0.1, 4), rng)
    rates = np.tile(2 * rng.lognormal(0, 0.1, len(GENES)), (cells, 1))
    rates[np.arange(cells), types] *= 5
    rates[types == 1, 4] *= 2 + 6 * treated
    rates[(types == 1) & follicles, 4] *= 2
    rates[types == 1, 9] *= 1 + 3 * treated
    rates[types == 3, 5] *= 3
    obs = pd.DataFrame({"cell_type": np.array(TYPES)[types], "side": np.where(left, "left", "right")})
    obs = obs.assign(section=f"s{patient}", patient=f"m{patient}", group="treated" if treated else "control")
    obs.index = [f"{patient}-{cell}" for cell in range(cells)]
    counts = sparse.csr_matrix(rng.poisson(rates).astype(np.float32))
    return anndata.AnnData(counts, obs, pd.DataFrame(index=GENES), obsm={"spatial": 15 * points})


@pytest.fixture(scope="module")
def cohort(lab):
    """Ten mice whose sections share one coordinate frame and differ in size."""
    return lab.upload(anndata.concat([section(n, 400 + 200 * (n % 3)) for n in range(10)]), microns_per_unit=1)


def test_hubs_become_regions_and_carry_over_through_a_file(lab, cohort, tmp_path):
    hubs = lab.find_hubs(cohort, hubs=3)
    tumour_hub = hubs["hub_composition"].query("state == @TUMOUR").nlargest(1, "share")["hub"].item()
    assert hubs["hub_markers"].query("hub == @tumour_hub")["gene"].iloc[0] == "Epcam"
    regions = lab.find_regions(hubs)
    assert ((regions["tumour_region"] == "Intratumoral") == (regions["side"] == "left")).mean() > 0.85
    published = lab.find_regions(hubs, preset="published")
    assert published["tumour_region"].groupby(published["hub"], observed=True).nunique().max() == 1
    profile = lab.distance_profiles(regions, origin=TUMOUR, region="Intratumoral", features=["Epcam", MACROPHAGE])
    epcam = profile["distance_profiles"].query("feature == 'Epcam'")["mean_level"]
    assert epcam.iloc[0] > epcam.iloc[-1] + 0.5

    hubs.export_model(tmp_path / "hubs.safetensors")
    new = lab.find_hubs(section(11), model=tmp_path / "hubs.safetensors")
    assert ((new["hub"] == tumour_hub) == (new["side"] == "left")).mean() > 0.85


def test_contacts_are_labelled_and_never_cross_sections(lab, cohort):
    found = lab.find_contacts(cohort, by="side", permutations=50)
    assert set(found["contacts"]["state"]) == set(TYPES) and len(found["contact_matrix"]) == 16
    assert row(found["contacts"], state=TUMOUR, partner=TUMOUR)["fdr"] < 1e-10
    assert row(found["contact_differences"], state=MACROPHAGE, partner=TUMOUR, region="left")["fdr"] < 1e-5
    by_section = lab.find_contacts(cohort, label="section")["contacts"]
    assert by_section.query("state != partner")["contacts"].sum() == 0
    assert by_section["status"].ne("ok").all() and by_section["p_value"].isna().all()


def test_mouse_cells_are_tested_with_a_human_table_and_the_count_is_given(lab, cohort):
    found = lab.find_signalling(cohort, interactions=PAIRS, secreted_um=30)
    assert found["signalling"].iloc[0][["ligand", "sender", "receiver"]].tolist() == ["CXCL13", T_CELL, B_CELL]
    assert (found.facts["pairs_supplied"], found.facts["pairs_testable"]) == (3, 2)
    assert any("mouse" in note for note in found.notes)
    is_b_cell, strength = found["cell_type"] == B_CELL, found["signalling_maps"]["CXCL13 → CXCR5"]
    assert strength[is_b_cell].mean() > 3 * strength[~is_b_cell].mean()
    chosen = lab.find_signalling(cohort, interactions=PAIRS, senders=[T_CELL], receivers=[B_CELL])["signalling"]
    assert set(zip(chosen["sender"], chosen["receiver"], strict=True)) == {(T_CELL, B_CELL)}


def test_groups_are_compared_over_patients_in_each_of_four_ways(lab, cohort):
    shares = row(lab.compare_composition(cohort)["composition_comparison"], state=T_CELL)
    assert shares["low"] > 0 and shares["fdr"] < 0.05 and shares["case_patients"] == 5
    together = lab.compare_colocalisation(cohort, by="side", region="right")
    assert row(together["colocalisation_comparison"], state=B_CELL, partner=T_CELL)["low"] > 0
    assert len(together["colocalisation_comparison_sections"].query("state == @B_CELL and partner == @T_CELL")) == 10
    genes = lab.compare_expression(cohort, state=T_CELL)["expression_comparison"]
    assert set(genes.query("fdr < 0.01")["gene"]) == {"Cxcl13", "Ifng"}
    every = lab.compare_expression(cohort, each_state=True)["expression_comparison"]
    assert set(every["state"]) == set(TYPES) and every.query("state == @T_CELL").reset_index(drop=True).equals(genes)
    signals = lab.compare_signalling(cohort, interactions=PAIRS)["signalling_comparison"]
    assert row(signals, ligand="CXCL13", sender=T_CELL, receiver=B_CELL)[["effect", "low"]].min() > 0.1
    assert signals.iloc[0][["ligand", "sender"]].tolist() == ["CXCL13", T_CELL]


def test_a_design_that_cannot_answer_says_why(lab, cohort):
    confounded = lab.compare_composition(cohort, batch="group")
    assert confounded.facts["differences_tested"] == 0 and "Batch coincides with group" in " ".join(confounded.notes)
    assert "too few patients" in " ".join(lab.compare_composition(cohort, patient="group").notes)
    nameless = section(0)
    del nameless.obs["patient"]
    with pytest.raises(BadInputError, match="not replicates"):
        lab.compare_composition(nameless)


def test_every_chart_is_drawn_and_enters_the_report(lab, cohort, tmp_path):
    hubs = lab.find_hubs(cohort, hubs=3)
    moran, k = lab.moran(cohort), lab.cross_k(cohort, feature=T_CELL, around=B_CELL, by="group", region="treated")
    assert moran["moran"]["feature"][0] == TUMOUR and k.facts["cross_k_p_value"] < 0.05
    results = [
        lab.find_regions(lab.find_contacts(lab.colocalise(lab.measure_composition(hubs)))),
        lab.tessellate(hubs),
        lab.distance_profiles(cohort, origin=TUMOUR),
        lab.find_signalling(cohort, interactions=PAIRS),
        lab.compare_signalling(cohort, interactions=PAIRS),
        moran,
        lab.cross_k(cohort, feature="Cxcl13", around="Tgfbr1+Tgfbr2"),
    ]
    lab.report(results, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    titles = [chart.title for result in results for step in result.view.steps for chart in step.stored.charts]
    assert len(set(titles)) > 15 and all(escape(title) in page for title in titles if "<" not in title)
    assert T_CELL not in page


@pytest.mark.parametrize(
    ("call", "options", "nearest"),
    [
        ("cross_k", {"feature": "Cxcl31", "around": "Cxcr5"}, "Cxcl13"),
        ("distance_profiles", {"origin": "Tumor"}, "Tumour"),
        ("find_contacts", {"by": "side", "regions": ["lef", "right"]}, "left"),
        ("colocalise", {"by": "sides"}, "side"),
        ("compare_composition", {"case": "treat"}, "treated"),
    ],
)
def test_an_unknown_name_gets_the_nearest(lab, cohort, call, options, nearest):
    with pytest.raises(BadInputError, match=f"Nearest: {nearest}"):
        getattr(lab, call)(cohort, **options)


def test_a_distance_in_microns_is_refused_where_the_scale_is_unknown(lab):
    with pytest.raises(BadInputError, match="microns_per_unit"):
        lab.find_contacts(section(0), max_distance_um=30)
    in_pixels = section(1)
    in_pixels.obsm["spatial"] *= 8
    with pytest.raises(BadInputError, match="units seem to differ"):
        lab.distance_profiles(anndata.concat([section(0), in_pixels]), origin=TUMOUR)


@pytest.mark.parametrize("flaw", ["two cells", "no types", "no positions", "one type", "gaps"])
def test_poor_data_give_a_result_or_a_refusal_but_never_an_empty_result(lab, flaw, tmp_path):
    data = section(0, 2 if flaw == "two cells" else 100)
    data.obs["zone"] = data.obs["side"]
    if flaw == "no types":
        del data.obs["cell_type"]
    elif flaw == "no positions":
        del data.obsm["spatial"]
    elif flaw == "one type":
        data.obs["cell_type"] = TUMOUR
    elif flaw == "gaps":
        data.obsm["spatial"][:5] = np.nan
        data.obs.loc[data.obs_names[3:9], ["cell_type", "zone"]] = None
    refused = {
        "no types": {"find_hubs": "no proportions or cell types", "colocalise": "two states"},
        "no positions": {"colocalise": "no positions", "find_contacts": "no positions"},
        "gaps": {},
    }.get(flaw, {"colocalise": "two states"})
    result = data
    for name, by in (
        ("find_hubs", {}),
        ("colocalise", {}),
        *((name, {"by": "zone"}) for name in ("measure_composition", "find_contacts")),
    ):
        with pytest.raises(BadInputError, match=refused[name]) if name in refused else nullcontext():
            result = getattr(lab, name)(result, **by)
    assert result["region_frequency"]["rows"].sum() == data.n_obs
    if flaw == "no types":
        assert set(result["contacts"]["state"]) == {"left", "right"} and "between regions" in result.notes[0]
    if flaw == "gaps":
        assert result["hub"][:9].isna().all() and result["hub_status"][:9].ne("ok").all()
    lab.report(result, tmp_path / "report.html")


def test_cellphonedb_finds_signals_in_real_mouse_and_human_tissue(lab, shared_data):
    for name in ("zones/hypothalamus_merfish.h5ad", "single_cells/lung_cosmx.h5ad"):
        pairs = shared_data / "knowledge/cellphonedb"
        found = lab.find_signalling(shared_data / name, interactions=pairs, preset="published")
        assert found.facts["pairs_testable"] >= 2 and 0 < found.facts["signals_significant"] < len(found["signalling"])


def test_neighbours_in_lung_are_no_signal_and_part_when_their_places_are_shuffled(lab, shared_data):
    real, shuffled = (lung_signals(lab, shared_data, seed, senders=["macrophage"]) for seed in (None, 0))
    together = real[real["p_layout"] < 1e-4]
    assert set(together["receiver"]) == {"neutrophil"} and together["fdr"].min() > 0.05
    assert shuffled["p_layout"].min() > 1e-4 and shuffled["fdr"].min() > 0.05


def test_margins_hold_the_pathologists_cancer_spots(lab, shared_data):
    shares = against_the_pathologist(her2st_margins(lab, shared_data, 0))
    assert len(shares) == 9 and shares["cancer"]["all"] >= 0.85 and shares["other"]["all"] <= 0.15
    # Immune cells or stroma are half of two sections' cancer, part of which then lies outside the border.
    assert shares["cancer"].min() >= 0.65 and (shares["cancer"] < 0.8).sum() <= 2
