"""The programme, tumour and validation handlers, on stores whose proportions and labels are planted."""

from dataclasses import replace
from types import SimpleNamespace
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from littoral.plots.charts import draw
from littoral.plots.colours import Palette
from littoral.store.dataset import Dataset, Section
from littoral.store.output import Output
from littoral.store.templates import as_stored
from littoral.v1.jobs import JOBS
from littoral.v1.options_pb2 import PRESET_DEFAULT, PRESET_PUBLISHED, Reference
from littoral_models.errors import InputError
from littoral_services.runtime.context import Context, handler_of
from littoral_services.runtime.requests import draft
from tests.benchmarks.copy_number_cases import carcinoma
from tests.benchmarks.programmes_cases import area_under_curve, expression, gene_positions, grid
from tests.clients.results import stored_view

SIDE, SECTIONS, GENES = 12, ["a", "b", "c", "d"], 800
TUMOUR = "Tumour <b>$1</b>"
SETS = pd.DataFrame({"state": ["gained"] * 30 + ["absent"], "gene": [f"G{gene}" for gene in range(30)] + ["NOPE"]})


@pytest.fixture(scope="module")
def study():
    """Tumour rises from left to right, gains chromosome 1, and fills hub "core". The first spot is empty."""
    rng, codes = np.random.default_rng(0), np.arange(4).repeat(SIDE**2)
    positions = np.tile(grid(SIDE), (4, 1)) * 100
    tumour = np.clip(positions[:, 0] / 800 - 0.2 + 0.03 * rng.standard_normal(len(codes)), 0, 1)
    rates = rng.lognormal(0.5, 0.5, GENES) * (1 + np.outer(tumour, np.arange(GENES) < 200))
    rates[0] = 0
    barcodes = [f"B{spot}-1" for spot in range(SIDE**2)] * 4
    names = np.array(SECTIONS)[codes]
    rows = {"section": pd.Categorical(names), "patient": codes, "group": np.where(codes < 2, "x", "y")}
    dataset = Dataset(
        expression(rates, rng).counts,
        pd.DataFrame({**rows, "original_id": barcodes}, [f"{s}_{b}" for s, b in zip(names, barcodes, strict=True)]),
        pd.DataFrame(index=[f"G{gene}" for gene in range(GENES)]),
        tuple(Section(name, 1.0, 55.0) for name in SECTIONS),
        positions,
        patches=np.broadcast_to(250 - 200 * tumour[:, None, None, None], (len(codes), 2, 2, 3)).astype(np.uint8),
    )
    shares = pd.DataFrame({TUMOUR: tumour, "Stroma": 1 - tumour})
    latent = pd.DataFrame(np.c_[4 * tumour, np.zeros((len(codes), 2))] + 0.1 * rng.standard_normal((len(codes), 3)))
    shares.iloc[0] = latent.iloc[0] = np.nan
    hubs = pd.Categorical([None, "speck", *np.where(tumour > 0.5, "core", "edge")[2:]])
    columns = pd.DataFrame({"hub": hubs, "cell_type": rng.choice(["one", "two"], len(codes))})
    fit = Output(columns=columns, matrices={"proportions": shares, "latent": latent})
    return SimpleNamespace(dataset=dataset, fit=fit, tumour=tumour)


@pytest.fixture
def run(study, tmp_path):
    """Run a job on the study. Every result must survive the store, and every chart must draw."""
    views = {}

    def reference(**outputs):
        name = uuid4().hex
        (tmp_path / name).mkdir()
        views[name] = stored_view(tmp_path / name, **outputs)
        return Reference(id=name)

    def run(name, **options):
        job, lineage = JOBS[name], {"dataset": Output(dataset=study.dataset), "deconvolve": study.fit}
        lineage = options.pop("data", lineage)
        for field in job.fields:
            if isinstance(given := options.get(field.name), pd.DataFrame):
                options[field.name] = reference(**{field.reads: Output(tables={field.reads: given})})
            elif isinstance(given, Dataset):
                options[field.name] = reference(dataset=Output(dataset=given))
        request = job.request_type(source=reference(**lineage), **options)
        draft(job, request, "default")
        handler = handler_of(job)
        output = as_stored(handler(request, Context(SimpleNamespace(view=views.get))))
        view = views[reference(**lineage, result=output).id]
        for chart in output.charts:
            if chart.kind == "map":
                assert chart.source in {*view.column_names, *view.matrix_names}
            else:
                assert draw(view, chart, Palette([view]), most_points=1000).panels, chart.title
        assert output.method
        return output

    return run


def test_differential_expression_marks_the_group_that_it_cannot_test(run):
    output = run("differential_expression", cell_types=["one", "two"])
    found = output.tables["differential_expression"].query("region == 'core' and fdr < 0.05 and log2_fold_change > 0")
    assert found["gene"].str[1:].astype(int).lt(200).mean() > 0.95 and len(found) > 150
    assert output.tables["compared_regions"]["status"].ne("ok").tolist() == [False, False, True]
    with pytest.raises(InputError, match="Nearest: core"):
        run("differential_expression", regions=["Cor"])
    with pytest.raises(InputError, match="do not share sections"):
        run("differential_expression", by="group")


def test_gene_sets_say_how_much_could_be_tested(run, study):
    output = run("enrichment", gene_sets=SETS, regions=["core"], versus=["edge"])
    assert output.facts == {"sets_supplied": 2, "sets_tested": 1, "set_genes_measured": 30}
    assert output.tables["enrichment"]["fdr"][0] < 0.05 and output.tables["enrichment"]["activity"][0] > 0
    scores = run("score_pathways", gene_sets=SETS)
    assert list(scores.matrices["pathway_scores"]) == ["gained"] and scores.tables["scored_sets"]["status"][1] != "ok"


def test_human_gene_sets_reach_mouse_data_openly(run, study, shared_data):
    lines = [line.split("\t") for line in (shared_data / "knowledge" / "Hallmark.gmt").read_text().splitlines()]
    sets = pd.DataFrame([(line[0], gene) for line in lines for gene in line[2:]], columns=["state", "gene"])
    alike = sets["gene"][~sets["gene"].str.contains("HLA|orf|ZNF|KIAA")]
    genes = pd.DataFrame(index=[*alike.str.capitalize().unique()[: GENES - 3], "mt-Co1", "H2-K1", "Gm42418"])
    mouse = {"dataset": Output(dataset=replace(study.dataset, genes=genes)), "deconvolve": study.fit}
    output = run("enrichment", data=mouse, gene_sets=sets, regions=["core"])
    assert output.facts["set_genes_measured"] == GENES - 3 and any("not orthology" in note for note in output.notes)
    assert output.tables["enrichment"].nlargest(1, "activity")["gene_set"].item() == lines[0][0]


@pytest.mark.parametrize("options", [{"start": "Stroma"}, {"start": "edge", "embedding": "expression"}])
def test_pseudospace_runs_from_its_root(run, study, options):
    output = run("pseudospace", **options)
    assert output.columns["pseudospace"].corr(pd.Series(study.tumour)) > 0.9
    assert output.facts["rows_ordered"] == len(study.tumour) - 1 and "pseudospace_proportions" in output.tables


def test_a_trajectory_reports_the_named_genes(run, study):
    output = run("find_trajectory", start="edge", end="core", genes=["g3"], cell_types=["one"])
    assert output.columns["pseudotime"].corr(pd.Series(study.tumour)) > 0.95 and output.facts["branches"] == 1
    assert set(output.tables["trajectory_expression"]["gene"]) == {"G3"}


def test_later_analyses_take_malignant_cells_apart_from_normal_epithelium(run):
    """Stroma, cancer and glands lie side by side, and the fit has one state for both epithelia."""
    third = np.arange(324) // 108
    data, positions = carcinoma(np.random.default_rng(0), 0.8 * (third == 1), 0.8 * (third == 2))
    rows = pd.DataFrame({"section": pd.Categorical(["a"] * 324)}, [f"s{row}" for row in range(324)])
    dataset = Dataset(data.counts, rows, pd.DataFrame(index=data.genes), (Section("a", 1.0),), 100.0 * data.positions)
    profiles = {"Stroma": (third == 0) @ data.counts, TUMOUR: (third > 0) @ data.counts}
    fit = Output(
        matrices={"proportions": pd.DataFrame({TUMOUR: 0.8 * (third > 0), "Stroma": 1 - 0.8 * (third > 0)})},
        tables={"state_profiles": pd.DataFrame({"gene": data.genes} | profiles)},
    )
    steps = {"dataset": Output(dataset=dataset), "deconvolve": fit}
    called = run("copy_number", data=steps, gene_positions=positions)
    assert "reference" in called.method and "Danaher" in called.method
    after = steps | {"copy_number": called}
    shares = run("find_hubs", data=after).tables["hub_composition_by_section"].set_index("state")["share"]
    truth = {"Malignant cells": 0.8 / 3, f"{TUMOUR} (not malignant)": 0.8 / 3, "Stroma": 1.4 / 3}
    assert shares.to_dict() == pytest.approx(truth, abs=0.04)
    for named, tumour in (([], third == 1), ([TUMOUR], third > 0)):
        regions = run("find_regions", data=after, tumour_states=named).columns["tumour_region"]
        assert ((regions == "Intratumoral") == tumour).mean() > 0.95

    uncalled = run("copy_number", data=steps)
    assert list(uncalled.tables["copy_number_checks"]["verdict"]) == ["no call"]
    kept = run("find_hubs", data=steps | {"copy_number": uncalled}).tables["hub_composition_by_section"]
    assert list(kept["state"]) == [TUMOUR, "Stroma"]


def test_tumour_anchors_and_copy_number(run, study):
    output = run("tumour_heterogeneity", tumour_states=[TUMOUR])
    assert study.tumour[output.columns["tumour_anchor"].notna()].min() > 0.9
    assert output.tables["tumour_markers"]["gene"].str[1:].astype(int).lt(200).mean() > 0.95
    output = run("copy_number", gene_positions=gene_positions(GENES, 4)[:-5], normal=["Stroma"])
    assert area_under_curve(output.columns["copy_number_score"][1:], study.tumour[1:] > 0.5) > 0.95
    assert output.columns["copy_number_status"][0] == "no counts" and output.facts["genes_left_out"] == 5


@pytest.mark.parametrize(("preset", "clones"), [(PRESET_DEFAULT, 0), (PRESET_PUBLISHED, 12)])
def test_only_the_published_preset_makes_clones_of_scattered_genes(run, preset, clones):
    positions = gene_positions(GENES, 4)
    scattered = positions.assign(gene=np.random.default_rng(0).permutation(positions["gene"]))
    output = run("copy_number", gene_positions=scattered, normal=["Stroma"], preset=preset)
    assert output.columns["copy_number_clone"].nunique() == clones


def test_a_states_own_genes_do_not_follow_its_share(run):
    assert run("differential_expression", states=[TUMOUR], regions=["core"]).facts["differences"] <= 2


@pytest.mark.parametrize("name", ["colocalise", "moran", "measure_composition"])
def test_states_that_are_called_absent_or_only_traces_take_no_part(run, study, name):
    pattern = study.fit.matrices["proportions"][TUMOUR]
    shares = study.fit.matrices["proportions"].assign(Absent=0.05 * pattern, Trace=6e-5 * pattern)
    calls = pd.DataFrame({"state": shares.columns, "call": ["present", "present", "absent", "uncertain"]})
    fit = replace(study.fit, matrices={"proportions": shares.div(shares.sum(axis=1), axis=0)}, tables={"states": calls})
    output = run(name, data={"dataset": Output(dataset=study.dataset), "deconvolve": fit})
    named = {str(value) for table in output.tables.values() for value in table.to_numpy().ravel()}
    assert TUMOUR in named and not {"Absent", "Trace"} & named
    assert any("Absent, Trace" in note for note in output.notes)


def test_clonotypes_join_by_section_and_barcode(run):
    calls = pd.DataFrame({"Barcode": [f"B{spot}" for spot in range(145)], "cloneId": np.arange(145) // 72})
    output = run("map_clones", clonotypes=calls.assign(section="b"))
    assert output.columns["tcr_clone"].notna().to_numpy().nonzero()[0].tolist() == list(range(144, 288))
    assert output.facts == {"clones": 2, "calls_matched": 144, "calls_unmatched": 1}
    with pytest.raises(InputError, match="Add a section column"):
        run("map_clones", clonotypes=calls)


def test_mixing_association_and_density(run):
    assert run("check_mixing").facts["verdict"] == "well mixed"
    table = run("measure_association", x=["histology"], y=[TUMOUR, "G700", "hub"]).tables["association"]
    assert table["value"][0] > 0.95 > 0.3 > table["value"][1] and table["measure"][2] == "adjusted mutual information"
    assert run("umap").matrices["umap"].isna().any(axis=1).sum() == 1
    alike, apart = run("latent_density", case="x"), run("latent_density", group="hub", case="core", control="edge")
    assert alike.facts["density_distance"] < 0.15 < 0.8 < apart.facts["density_distance"]


def test_protein_cells_are_phenotyped_registered_and_compared(run, study):
    rng = np.random.default_rng(0)
    spots = study.dataset.positions[144:288].repeat(15, axis=0)
    is_tumour = rng.random(len(spots)) < study.tumour[144:288].repeat(15)
    values = (1 + 20 * np.c_[is_tumour, ~is_tumour]) * rng.lognormal(0, 0.3, (len(spots), 2))
    cells = Dataset(
        sparse.csr_matrix(values),
        pd.DataFrame({"section": pd.Categorical(["codex"] * len(spots))}).rename(index=str),
        pd.DataFrame(index=["PanCK", "Vimentin"]),
        (Section("codex"),),
        (spots + rng.uniform(-15, 15, spots.shape))[:, ::-1] * 2,
        values="intensities",
    )
    markers = pd.DataFrame({"state": ["epithelium", "stroma"], "gene": ["PanCK", "Vimentin"]})
    typed = run("annotate", data={"dataset": Output(dataset=cells)}, markers=markers).columns
    options = {
        "cells": replace(cells, rows=cells.rows.assign(cell_type=typed["cell_type"].array)),
        "type_states": pd.DataFrame({"cell_type": ["epithelium"], "state": [TUMOUR]}),
        "section": "b",
    }
    marks = pd.DataFrame({"cell_x": [0, 2, 0], "cell_y": [0, 0, 2], "spot_x": [0, 0, 1], "spot_y": [0, 1, 0]})
    for registration in ({"landmarks": marks}, {"affine": [0, 0.5, 0, 0.5, 0, 0]}):
        output = run("compare_imaging", **options, **registration)
        assert output.facts["spots_compared"] == 144 and output.tables["imaging_states"]["pearson"].min() > 0.95
    with pytest.raises(InputError, match="needs an image of both"):
        run("compare_imaging", **options)


def changed(study, **fields):
    return {"dataset": Output(dataset=replace(study.dataset, **fields)), "deconvolve": study.fit}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("enrichment", {"gene_sets": SETS}),
        ("score_pathways", {"gene_sets": SETS}),
        ("pseudospace", {}),
        ("find_trajectory", {"genes": ["G1"]}),
        ("tumour_heterogeneity", {"tumour_states": [TUMOUR]}),
        ("copy_number", {"gene_positions": gene_positions(GENES, 4)}),
        ("check_mixing", {}),
    ],
)
def test_intensities_never_reach_a_count_model(run, study, name, options):
    with pytest.raises(InputError, match="these data are intensities"):
        run(name, data=changed(study, values="intensities"), **options)


def test_intensities_still_give_a_path_and_associations(run, study):
    data = changed(study, values="intensities")
    assert set(run("find_trajectory", data=data).tables) == {
        f"trajectory_{name}" for name in ("nodes", "regions", "tree")
    }
    assert run("measure_association", data=data, x=["G1"], y=[TUMOUR]).tables["association"]["status"][0] == "ok"


def test_spots_outside_the_tissue_take_no_part(run, study):
    outside = study.dataset.positions[:, 1] < 150
    data = changed(study, rows=study.dataset.rows.assign(in_tissue=~outside))
    scores = run("score_pathways", data=data, gene_sets=SETS).matrices["pathway_scores"]["gained"]
    axis = run("pseudospace", data=data, embedding="expression").columns["pseudospace"]
    copies = run("copy_number", data=data, gene_positions=gene_positions(GENES, 4), normal=["Stroma"]).columns
    for left_out in (scores.isna(), axis.isna(), copies["copy_number_status"] == "outside the tissue"):
        assert np.array_equal(left_out, outside)


def test_a_gene_is_not_read_as_zero_where_it_was_not_measured(run, study):
    measured = np.ones((4, GENES), bool)
    measured[2:, 3] = False
    counts = study.dataset.counts.multiply(measured.repeat(SIDE**2, axis=0)).tocsr()
    data, ends = changed(study, counts=counts, measured=measured), {"start": "edge", "end": "core", "genes": ["G3"]}
    whole, part = (
        run("find_trajectory", **ends, **each).tables["trajectory_expression"] for each in ({}, {"data": data})
    )
    assert part["expression"].mean() == pytest.approx(whole["expression"].mean(), rel=0.1)
    assert run("measure_association", data=data, x=["G3"], y=[TUMOUR]).tables["association"]["rows"][0] == 287


def test_found_hubs_come_before_an_uploaded_column_named_zone(run, study):
    data = changed(study, rows=study.dataset.rows.assign(zone="biopsy site 1"))
    assert set(run("differential_expression", data=data).tables["differential_expression"]["region"]) == {
        "core",
        "edge",
    }
