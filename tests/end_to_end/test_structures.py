"""Structures, densities and outcome, as a user calls them."""

import json

import anndata
import numpy as np
import pandas as pd
import pytest
import shapely

from littoral.errors import BadInputError
from littoral.readers import read_dataset
from littoral.report.columns import OwnColumns
from tests.benchmarks import structure_cases as cases
from tests.benchmarks import structures as real

FOLLICLES = np.array([[900, 400], [1500, 1000]])
OUTCOME = {"time": "days", "event": "status=dead"}


@pytest.fixture(scope="module")
def tissue():
    """In pixels of half a µm. Tumour fills the left 400 µm, and there is a hole of 200 µm radius."""
    rng = np.random.default_rng(0)
    points = cases.scattered(4000, rng)
    points = points[np.linalg.norm(points - [800, 1100], axis=1) > 200]
    types = np.where(points[:, 0] < 400, "Tumour", rng.choice(["Stroma", "T cells"], len(points), p=[0.95, 0.05]))
    for centre, germinal in zip(FOLLICLES, (True, False), strict=True):
        own = cases.follicle_types(points, rng, centre, germinal=germinal)
        types = np.where(own == "", types, own)
    points[0] = np.nan
    return cases.as_anndata(2 * points, types, side=np.where(points[:, 0] < 1000, "left", "right"))


@pytest.fixture(scope="module")
def aggregates(lab, tissue):
    return lab.find_structures(lab.upload(tissue, microns_per_unit=0.5))


@pytest.fixture(scope="module")
def cohort(lab):
    """Odd patients have three nests to the others' one, and twice their cells in the same shares. They die sooner."""
    rng, parts = np.random.default_rng(1), []
    for patient in range(24):
        is_odd, size = patient % 2, np.array([900, 300])
        points = cases.scattered(rng.uniform(1800, 2200) * (1 + is_odd), rng, size)
        centres = np.array([[150, 150], [450, 150], [750, 150]])[: 1 + 2 * is_odd]
        in_nest = cases.disc_of(points, centres, np.full(len(centres), 120 / len(centres) ** 0.5)) >= 0
        types = np.where(in_nest, "Tumour", rng.choice(["Stroma", "T cells"], len(points), p=[0.8, 0.2]))
        design = {
            "section": f"s{patient}",
            "patient": f"p{patient}",
            "group": "ab"[is_odd],
            "age": rng.integers(40, 80),
        }
        clinical = {"days": rng.exponential(100 if is_odd else 900), "status": "dead" if patient % 5 else "alive"}
        parts.append(cases.as_anndata(points, types, **design, **clinical, noise=rng.random(len(points))))
    return lab.upload(anndata.concat(parts, index_unique="-"), microns_per_unit=1)


def test_the_command_writes_a_row_for_each_disc(cli, tmp_path):
    points, labelled, discs = cases.planted(np.random.default_rng(0), *cases.DISCS["mixed"])
    cells = pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "phenotype": np.where(labelled, "=Duct", "Stroma")})
    cells.to_csv(tmp_path / "cells.csv", index=False)
    command = "structures", "cells.csv", "--by", "phenotype", "--of", "=Duct", "--out", "out"
    refused = cli(*command, check=False)
    assert refused.returncode and "--microns-per-unit" in refused.stderr and not (tmp_path / "out").exists()
    cli(*command, "--microns-per-unit", "1")
    table, rows = (pd.read_csv(tmp_path / "out" / name) for name in ("structures.csv", "structures_by_row.csv"))
    np.testing.assert_allclose(table["area_um2"], np.pi * cases.RADII[::-1] ** 2, rtol=0.2)
    assert (rows["structure"].notna() == (discs >= 0)).mean() > 0.98
    assert "Structures of =Duct" in (tmp_path / "out/report.html").read_text()
    again = cli("measure-composition", "out/result.h5ad", "--by", "structure", "--out", "again", "--no-report")
    assert "scale is unknown" not in again.stderr
    assert pd.read_csv(tmp_path / "again/region_frequency.csv")["cells_per_mm2"].between(4000, 6000).all()


@pytest.mark.parametrize("genes", [0, 1])
def test_phenotyped_cells_may_have_a_blank_matrix(tissue, genes):
    blank = anndata.AnnData(np.zeros((tissue.n_obs, genes), np.float32), tissue.obs, obsm=dict(tissue.obsm))
    assert read_dataset(blank).rows["cell_type"].tolist() == tissue.obs["cell_type"].tolist()


def test_calls_of_single_markers_make_a_type(tmp_path):
    text = "x,y,Phenotype CD3,Phenotype CD8\n1,2,CD3+,CD8+\n3,4,CD3+,Other\n5,6,CD3-,Other\n7,8,CD3-,\n"
    (tmp_path / "cells.csv").write_text(text)
    types = read_dataset(tmp_path / "cells.csv").rows["cell_type"]
    assert types.tolist()[:3] == ["CD3+ CD8+", "CD3+", "negative"] and pd.isna(types.iloc[3])
    (tmp_path / "cells.csv").write_text(text + "9,9,unsure,Other\n")
    with pytest.raises(BadInputError, match="'unsure' in Phenotype CD3"):
        read_dataset(tmp_path / "cells.csv")


def test_aggregates_are_called_unaided_with_their_parts(aggregates, tissue):
    table = aggregates["structures"].sort_values("x")
    assert table["kind"].tolist() == ["germinal centre", "B and T parts"]
    np.testing.assert_allclose(table[["x", "y"]], 2 * FOLLICLES, atol=20)
    truth = np.pi * np.array([[230**2, 150**2 - 70**2, 230**2 - 150**2, 70**2], [230**2, 150**2, 230**2 - 150**2, 0]])
    np.testing.assert_allclose(
        table[["area_um2", "b_area_um2", "t_area_um2", "germinal_centre_area_um2"]], truth, rtol=0.2
    )
    np.testing.assert_allclose(table["tumour_distance_um"], FOLLICLES[:, 0] - 230 - 400, atol=25)
    inside = tissue.obs["cell_type"].groupby(aggregates["structure"], observed=True).value_counts(normalize=True)
    np.testing.assert_allclose(aggregates["structures"]["T cells"], inside.xs("T cells", level=1))
    assert aggregates["structure_status"].iloc[0] == "no position" and len(aggregates.columns) == tissue.n_obs


def test_outlines_reach_geojson_and_figures_and_follow_new_names(lab, aggregates, tmp_path):
    renamed = lab.rename_labels(aggregates, {"structure_1": "Follicle"})
    renamed = lab.rename_labels(renamed, {"B cells": "x", "GC B cells": "x"}, column="cell_type")
    table, before = renamed["structures"], aggregates["structures"]
    np.testing.assert_allclose(table["x"], before["B cells"] + before["GC B cells"])
    renamed.export(tmp_path / "outlines.geojson")
    features = json.loads((tmp_path / "outlines.geojson").read_text())["features"]
    assert [each["properties"]["name"] for each in features] == ["Follicle", "structure_2"]
    areas = [shapely.geometry.shape(each["geometry"]).area / 4 for each in features]
    np.testing.assert_allclose(areas, table["area_um2"], rtol=0.02)
    assert features[0]["properties"]["measurements"]["area_um2"] == table["area_um2"][0]
    lines = renamed.plot("cell_type", outline="structure").axes[0].collections[-1].get_segments()
    np.testing.assert_allclose([shapely.Polygon(line).area / 4 for line in lines], areas)


def test_nothing_found_is_an_answer_and_a_wrong_request_is_refused(lab, aggregates, cohort, tmp_path):
    none = lab.find_structures(cohort, of="T cells")
    assert none["structures"].empty and none["structure_summary"]["structures"].eq(0).all()
    assert "area_um2" in none["structures"] and any("No structure" in note for note in none.notes)
    lab.report(none, tmp_path / "none.html")
    for options, message in (
        ({"by": "side"}, "left, right"),
        ({"by": "side", "of": "lift"}, "Nearest: left"),
        ({"by": "sides", "of": "left"}, "no column"),
        ({"by": "proportions", "of": "Tumour"}, "deconvolve"),
        ({"label": "side"}, "--b-states"),
    ):
        with pytest.raises(BadInputError, match=message):
            lab.find_structures(aggregates, **options)


def test_densities_are_over_tissue_and_survive_curation(lab, aggregates, tissue):
    area = 3 - np.pi * 0.2**2
    found = lab.measure_composition(aggregates, by="side")
    whole = found["composition_by_section"].set_index("state")
    assert whole["area_mm2"].iloc[0] == pytest.approx(area, rel=0.02)
    assert whole.loc["Tumour", "cells_per_mm2"] == pytest.approx(4000 * 0.6 / area, rel=0.05)
    np.testing.assert_allclose(found["region_frequency"]["area_mm2"], [area - 1.5, 1.5], rtol=0.02)
    t_cells = lab.measure_composition(lab.subset(aggregates, keep={"cell_type": ["T cells"]}), by="side")
    assert t_cells["composition_by_section"]["cells_per_mm2"].item() == pytest.approx(
        whole.loc["T cells", "cells_per_mm2"], rel=0.005
    )
    hubs = lab.find_hubs(aggregates, hubs=3)
    merged, before = lab.rename_labels(hubs, {"Hub 2": "Hub 1"})["hub_frequency"], hubs["hub_frequency"]
    assert merged["area_mm2"].tolist() == pytest.approx([before["area_mm2"][:2].sum(), before["area_mm2"][2]])
    np.testing.assert_allclose(merged["cells_per_mm2"], merged["rows"] / merged["area_mm2"])
    unscaled = lab.measure_composition(tissue, by="side")
    assert "area_mm2" not in unscaled["composition"] and "--microns-per-unit" in " ".join(unscaled.notes)


def test_spots_have_a_density_from_their_nuclei(lab):
    points = cases.grid(100, hexagonal=True)
    side, counts = np.where(points[:, 0] < 1000, "left", "right"), np.ones((len(points), 3), np.float32)
    nuclei = np.where(points[:, 1] > 1200, np.nan, np.where(side == "left", 5, 20))
    obs = cases.as_anndata(points, side).obs
    for columns in ({}, {"counted_nuclei": nuclei}):
        spots = anndata.AnnData(counts, obs.assign(**columns), obsm={"spatial": points})
        found = lab.measure_composition(lab.upload(spots, microns_per_unit=1, spot_diameter=50), by="cell_type")
        assert found["region_frequency"]["area_mm2"].sum() == pytest.approx(len(points) * 0.01 * 0.75**0.5)
        assert ("cells_per_mm2" in found["composition"]) == bool(columns)
    truth = np.array([5, 20]) / (np.pi * 0.025**2)
    np.testing.assert_allclose(found["region_frequency"]["cells_per_mm2"], truth)
    np.testing.assert_allclose(found["composition"].query("region == state")["cells_per_mm2"], truth)


def test_groups_differ_in_density_and_structures_but_not_in_share(lab, cohort):
    assert (lab.compare_composition(cohort)["composition_comparison"]["effect"].abs() < 0.2).all()
    densities = lab.compare_composition(cohort, measure="density")["density_comparison"]
    np.testing.assert_allclose(densities["effect"], 1, atol=0.2)
    assert (densities["fdr"] < 1e-4).all() and (densities["case_patients"] == 12).all()
    with pytest.raises(BadInputError, match="Run structures"):
        lab.compare_composition(cohort, measure="structures")
    nests = lab.compare_composition(lab.find_structures(cohort, of="Tumour"), measure="structures")
    table = nests["structure_comparison"].set_index("state")
    ratios = (table["case_mean"] / table["control_mean"]).sort_index()
    np.testing.assert_allclose(ratios, [1 / 3, 3, 1], rtol=0.15)


def test_outcome_follows_density_and_bad_follow_up_is_refused(lab, cohort, tmp_path):
    found = lab.compare_composition(cohort, measure="density", covariates="age", **OUTCOME)
    assert (found["density_outcome"]["low"] > 1).all() and found.facts["events"] == 19
    curves = found["density_outcome_curves"].query("feature == 'Stroma'").groupby("half")
    assert curves["at_risk"].max().tolist() == [12, 12]
    assert len(found.plot("density_outcome_curves").axes) == 3
    lab.report(found, tmp_path / "report.html")
    assert "Kaplan EL" in (tmp_path / "report.html").read_text()
    assert {"days", "age", "status"} <= set(OwnColumns.of([found.view], ()).withheld)
    assert not {"time", "event"} & set(found["density_outcome_patients"])
    assert lab.compare_colocalisation(cohort, **OUTCOME)["colocalisation_outcome"]["p_value"].notna().all()
    for options, message in (
        ({"time": "days"}, "both time and event"),
        ({"time": "days", "event": "status"}, "status=dead"),
        ({"time": "days", "event": "status=died"}, "Nearest: dead"),
        ({"time": "group", "event": "status=dead"}, "times of zero or more"),
        (OUTCOME | {"covariates": "noise"}, "different values of noise"),
        (OUTCOME | {"control": "a"}, "not both"),
    ):
        with pytest.raises(BadInputError, match=message):
            lab.compare_composition(cohort, **options)


def test_real_aggregates_lie_where_the_authors_drew_them(lab, shared_data):
    found = lab.find_structures(shared_data / "spots/her2st/ST-cnts/H1.tsv.gz")
    assert min(real.overlap(found["structure"].notna(), found["label"] == "immune infiltrate")) > 0.6
    found, truth = real.tonsils(lab, name_centres=False)
    assert min(real.overlap(found["structure_part"] == "Germinal centre", truth == "Germinal Center")) > 0.8


def test_the_lung_cohort_is_read_as_published(lab, shared_data, tmp_path):
    cells = pd.read_csv(shared_data / "outcome/cells.csv.gz")
    cells[cells["cell_id"] <= 100].to_csv(tmp_path / "cells.csv", index=False)
    followed = lab.add_columns(tmp_path / "cells.csv", shared_data / "outcome/patients.csv")
    found = lab.compare_composition(followed, time="survival_days", event="survival_status", covariates=["gender"])
    assert (found.facts["patients"], found.facts["events"]) == (50, 33)
    assert {"CK+", "CD8+", "negative"} <= set(found["composition_outcome"]["state"])
    with pytest.raises(BadInputError, match="--microns-per-unit"):
        lab.compare_composition(followed, measure="density", time="survival_days", event="survival_status")
