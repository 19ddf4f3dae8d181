"""One command for a study, and how a command ends."""

import json
import logging

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from littoral import progress
from littoral.cli.commands import JOB_COMMANDS, LOCATIONS, littoral
from littoral.errors import BadInputError
from littoral.study import rows_of
from tests.small_data import small_section


@pytest.fixture(scope="module")
def cohort(lab):
    """Six patients, of whom the treated have more tumour."""
    spots = lab.simulate_spots(spots=100, sections=6, states=3, genes=120, seed=5)
    adata, markers = spots.to_anndata(), spots["markers"].astype({"state": str}).replace({"State 1": "Tumour"})
    data = ad.AnnData(adata.X, adata.obs[["section"]], adata.var, obsm={"spatial": adata.obsm["spatial"]})
    data.obs["patient"] = data.obs["section"].astype(str)
    data.obs["group"] = np.where(data.obs["section"].cat.codes % 2, "treated", "control")
    return data, markers


def test_a_study_of_spots_is_its_jobs_in_order_and_a_rerun_reuses_them(lab, cohort, tmp_path):
    data, markers = cohort
    study = lab.study(data, markers=markers, report=tmp_path / "study.html")
    outcomes = study.steps.set_index("step")["outcome"]
    done = ["check-quality", "deconvolve", "validate", "hubs", "regions", "compare-composition", "compare-expression"]
    assert list(outcomes.index[outcomes == "done"]) == done
    assert "--gene-positions" in study.skipped["copy-number"] and "structures" in study.skipped
    assert "Steps that were skipped" in (tmp_path / "study.html").read_text()
    assert study.fit.id == lab.deconvolve(lab.check_quality(data), markers=markers).id
    assert set(study["composition_comparison"]["case"]) == {"treated"}
    summary = study.summary().set_index("state")
    assert summary["share"].to_dict() == pytest.approx(study["proportions"].mean().to_dict())
    assert summary.loc["Tumour", "call"] == "present" and pd.notna(summary.loc["Tumour", "verdict"])

    again = lab.study(data, markers=markers)
    assert again.id == study.id and set(again.steps["outcome"]) == {"reused", "skipped"}
    with pytest.raises(BadInputError, match="Tumor"):
        lab.study(data, markers=markers, tumour_states=["Tumor"])


def test_a_study_of_cells_writes_few_files_and_ends_briefly(lab, cli, tmp_path):
    cells = lab.simulate_cells(cells=500, zones=4, types=3, genes=40, seed=5).to_anndata()
    ad.AnnData(cells.X, cells.obs[[]], cells.var, obsm={"spatial": cells.obsm["spatial"]}).write_h5ad(
        tmp_path / "c.h5ad"
    )
    lines = cli("study", "c.h5ad", "--out=out").stderr.splitlines()
    record = json.loads((tmp_path / "out/run.json").read_text())
    tables = {f"{name}.csv" for name in ("summary", "steps", "labels", "cell_types", "zones")}
    assert set(record["files"]) == {"report.html", "result.h5ad", "run.json", *tables}
    assert list(pd.read_csv(tmp_path / "out/zones.csv").columns[:2]) == ["id", "zone"]
    assert list(pd.read_csv(tmp_path / "out/cell_types.csv")["id"]) == list(cells.obs_names)
    assert [line for line in lines if line.startswith("Note: ")] == [f"Note: {note}" for note in record["notes"][:3]]
    assert ["cell_type", "share", "call", "verdict"] in map(str.split, lines)
    assert len(said := list(filter(None, lines))) == len(set(said))
    assert "zones: reused" in cli("study", "c.h5ad", "--out=out", "--no-report").stderr
    cli("export", "out", "--out=all.csv")
    assert {"quality", "cell_type", "zone"} <= set(pd.read_csv(tmp_path / "all.csv"))
    assert "FOLDER_IN_USE" in cli("zones", "c.h5ad", "--out=out", "--json", check=False).stdout


def test_a_poor_fit_is_the_first_note_of_a_study(lab, cohort):
    data, markers = cohort
    one = data[data.obs["section"] == data.obs["section"].iloc[0]].copy()
    one.X = one.X.multiply(np.arange(len(one))[:, None] > 2).tocsr()  # so that quality control has a note too
    shuffled = markers.assign(gene=np.random.default_rng(0).permutation(markers["gene"]))
    assert lab.study(one, markers=shuffled).notes[0].startswith("This fit is poor")


def test_rows_are_told_by_how_they_lie_or_else_asked_for(lab):
    scattered, grid = small_section(rows=64), small_section(rows=64)
    grid.obsm["spatial"] = 100.0 * np.indices((8, 8)).reshape(2, -1).T + np.random.default_rng(0).normal(0, 2, (64, 2))
    assert [rows_of(lab.upload(each).view) for each in (scattered, grid)] == ["cells", "spots"]
    beads = lab.upload(small_section(genes=8000))
    with pytest.raises(BadInputError, match="--rows spots"):
        lab.study(beads)
    assert rows_of(beads.view, "spots") == "spots"


def test_help_shows_a_dozen_commands_and_points_to_the_rest():
    def listed(option):
        text = CliRunner().invoke(littoral, [option]).output
        return [name for name in (*JOB_COMMANDS, *LOCATIONS) if f"\n  {name}  " in text], text

    first, text = listed("--help")
    assert len(first) == 12 and "study" in first and "`littoral --help-all`" in text
    assert listed("--help-all")[0] == [*JOB_COMMANDS, *LOCATIONS]


def test_progress_never_repeats_a_line(monkeypatch, caplog):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "LOG_SECONDS", -1)
    with caplog.at_level(logging.INFO, "littoral"), progress.Progress("zones") as shown:
        for update in [("",), ("Fitting",), ("Fitting",), ("Labelling", 1, 2), ("Fitting",), ("Labelling", 1, 2, 9)]:
            shown.show(*update)
    assert caplog.messages == ["zones: Fitting", "zones: Labelling, 50%"]
