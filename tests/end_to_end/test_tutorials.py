"""The tutorials run as written, on their simulated stand-ins and on the real tissue, and find what their text says."""

import os
import re

import anndata as ad
import numpy as np
import pandas as pd
import pytest

from tests.conftest import ROOT

COHORT, CELLS = "tutorial-tumour-cohort.md", "tutorial-single-cells.md"
LYMPHOID = "tutorial-lymphoid-tissue.md"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a page's blocks of one kind, and returns their variables."""
    monkeypatch.chdir(tmp_path)

    def run_blocks(page, kind="python"):
        blocks = re.findall(rf"^```{kind}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)
        exec(compile("\n".join(blocks), page, "exec"), variables := {})
        return variables

    return run_blocks


def check_cohort(study):
    bands = study["bands"]
    assert list(study["poor"]) == ["B4"]
    is_cancer = bands["label"].isin(["invasive cancer", "cancer in situ"])
    assert bands["tumour_band"][is_cancer].isin(["Core", "Margin"]).mean() > 0.85
    assert study["table"].set_index("state").loc["Tumour", "low"] > 0


def test_the_cohort_on_simulated_sections(run):
    run(COHORT, "python simulated")
    check_cohort(run(COHORT))


def test_the_cohort_on_her2st(run, shared_data, tmp_path):
    (tmp_path / "cohort").symlink_to(shared_data / "spots/her2st")
    check_cohort(study := run(COHORT))
    bands = study["bands"]
    assert 0.65 < bands["proportions"]["Tumour"][bands["label"] == "invasive cancer"].mean() < 0.9
    by_band = bands["tumour_bands"].pivot(index="band", columns="state", values="share")
    assert all(by_band[state].is_monotonic_increasing for state in ("Plasma cells", "Myeloid cells"))
    assert not study["signals"]["signalling"].query("ligand == 'CCL21' and sender in ['B cells', 'T cells']").size
    assert "Poor section" in (tmp_path / "first.html").read_text()
    assert "Poor section" not in (tmp_path / "cohort.html").read_text()


@pytest.mark.skipif(not os.environ.get("SLOW"), reason="discovery on the whole cohort takes a minute; set SLOW=1")
def test_the_papers_story_on_her2st(run, shared_data, tmp_path):
    (tmp_path / "cohort").symlink_to(shared_data / "spots/her2st")
    (tmp_path / "gene_positions.tsv.gz").symlink_to(shared_data / "knowledge/gene_positions_grch38.tsv.gz")
    study = run(COHORT, "python(?: her2st)?")
    assert study["fine"]["tumour_states"]["patient"].nunique() == 8
    gains = study["genomes"]["copy_number_segments"].query("log_ratio > 0")
    assert gains["patient"][gains["cancer_genes"].str.contains("ERBB2", na=False)].nunique() >= 7
    rise = study["by_distance"].loc["Margin"] / study["by_distance"].loc["Core"]
    assert rise.min() > 2 and (rise[:2] / rise["all"]).between(0.6, 1.5).all()
    assert (study["by_distance"]["T cells (unresolved)"] / study["by_distance"]["all"]).between(0.25, 0.45).all()


def check_cells(study):
    contacts = study["with_tumour"]
    of_t_cells = contacts[contacts[["state", "partner"]].isin(["CD4 T", "CD8 T", "Treg"]).any(axis=1)]
    assert len(of_t_cells) == 3 and (of_t_cells["log2_enrichment"] < -3).all()
    distances = study["duct"]["origin_distance"].groupby(study["duct"]["cell_type"], observed=True).median()
    assert distances[["Myoepithelium", "Fibroblasts", "CD4 T"]].is_monotonic_increasing


def test_single_cells_on_simulated_ducts(run):
    truth = pd.Series(run(CELLS, "python simulated")["true_types"]).replace("Activated fibroblasts", "Fibroblasts")
    check_cells(study := run(CELLS))
    assert np.mean(study["named"]["cell_type"].to_numpy() == truth.to_numpy()) > 0.95


def test_single_cells_on_the_xenium_section(run, shared_data, tmp_path):
    cells = ad.read_h5ad(shared_data / "real/breast_xenium/cells.h5ad")
    published, cells.obs = cells.obs["cell_type"], cells.obs[[]]
    cells.write_h5ad(tmp_path / "cells.h5ad")
    check_cells(study := run(CELLS))
    distances = study["duct"]["origin_distance"].groupby(study["duct"]["cell_type"], observed=True).median()
    assert distances["CD8 T"] < 0.8 * distances["CD4 T"]
    for theirs, ours in {"DCIS_2": "Tumour", "Myoepi_ACTA2+": "Myoepithelium", "CD8+_T_Cells": "CD8 T"}.items():
        assert (study["named"]["cell_type"][published == theirs] == ours).mean() > 0.6


def check_lymphoid(study):
    in_follicles = study["by_zone"].query("region == 'Follicle' and partner == 'B cell'")["log2_enrichment"].item()
    assert study["of_b_cells"]["log2_enrichment"].item() > max(1, 2 * in_follicles)
    assert study["plain"] > 0.5 and study["allowed"] < study["plain"] / 2
    assert (study["second"]["zone"] == "Red pulp").mean() > 0.6
    inflamed, other = ((study[name]["cell_type"] == "Germinal centre B").mean() for name in ("inflamed", "other"))
    assert inflamed > 1.5 * other


def test_lymphoid_tissue_on_stand_ins(run):
    run(LYMPHOID, "python simulated")
    check_lymphoid(run(LYMPHOID))


def test_lymphoid_tissue_on_spleens_and_tonsils(run, shared_data, tmp_path):
    published = {}
    for name in ("spleen_codex.h5ad", "tonsil_codex.h5ad"):
        cells = ad.read_h5ad(shared_data / "tissues" / name)
        published[name], cells.obs = cells.obs["cell_type"], cells.obs[["section"]]
        cells.write_h5ad(tmp_path / name)
    check_lymphoid(study := run(LYMPHOID))
    called = study["second"]["cell_type"]
    for theirs, ours in {
        "Fol B cells": "B cell",
        "Sinusoidal cells": "Sinusoid",
        "CD4 Memory T cells": "CD4 T",
    }.items():
        assert (called[published["spleen_codex.h5ad"][called.index] == theirs] == ours).mean() > 0.6
