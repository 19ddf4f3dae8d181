"""What a command may replace in --out, and what the folder then stands for."""

import json
import shutil

import anndata as ad
import pandas as pd
import pytest

from littoral.cli.out_folder import OutFolder
from littoral.errors import BadInputError
from littoral.v1.jobs import JOBS
from tests.forked import snapshot
from tests.small_data import typed_section

HUBS = ("hubs", "--hubs=2", "--no-report")
MARKERS = "A,B\nGENE1,GENE4\nGENE2,GENE5\nGENE3,GENE6\n"


@pytest.fixture(autouse=True)
def _section(tmp_path):
    typed_section().write_h5ad(tmp_path / "a.h5ad")


def described(cli, *arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


@pytest.mark.parametrize("name", ["markers.csv", "states.csv", "proportions.csv", "result.h5ad", "run.json"])
def test_a_users_file_of_an_outputs_name_is_found_before_any_work(cli, tmp_path, name):
    (tmp_path / name).write_text(MARKERS)
    assert name in cli.refused("deconvolve", "a.h5ad", "--out=.")
    assert (tmp_path / name).read_text() == MARKERS
    assert described(cli, "list") == []


def test_no_input_is_replaced_even_if_littoral_wrote_it(cli, tmp_path):
    (tmp_path / "mine.csv").write_text(MARKERS)
    cli("audit-markers", "a.h5ad", "--markers=mine.csv", "--out=out", "--no-report")
    (tmp_path / "sheet.csv").write_text("section,path\nS1,out/result.h5ad\n")
    before = snapshot(tmp_path / "out")
    for data, markers in [
        ("a.h5ad", "out/markers.csv"),
        ("a.h5ad", "out"),
        ("out", "mine.csv"),
        ("sheet.csv", "mine.csv"),
    ]:
        assert "is an input" in cli.refused("audit-markers", data, f"--markers={markers}", "--out=out")
    assert "does not supersede" in cli.refused("check-quality", "a.h5ad", "--out=out")
    for target in ("out/result.h5ad", "a.h5ad", "mine.csv"):
        cli.refused("export", "out", f"--out={target}")
    cli.refused("report", "out", "--out=mine.csv")
    assert snapshot(tmp_path / "out") == before

    cli("export", "out", "--out=b.h5ad")
    cli("export", "out", "--out=b.h5ad")
    assert "is an input" in cli.refused("export", "b.h5ad", "--out=b.h5ad")


def test_the_sdk_does_not_export_over_what_a_result_was_read_from(lab, tmp_path):
    lab.upload(typed_section(5)).export(tmp_path / "b.h5ad")
    with pytest.raises(BadInputError, match="is an input"):
        lab.check_quality(tmp_path / "b.h5ad").export(tmp_path / "b.h5ad")


def test_an_edited_output_is_neither_replaced_nor_removed(cli, tmp_path):
    cli("hubs", "a.h5ad", "--out=out")
    (tmp_path / "out/report.html").write_text("annotated")
    assert "report.html" in cli.refused("hubs", "a.h5ad", "--out=out")
    assert "report.html" not in described(cli, *HUBS, "a.h5ad", "--out=out")["files"]
    assert (tmp_path / "out/report.html").read_text() == "annotated"
    (tmp_path / "out/hubs.csv").write_text("corrected")
    assert "hubs.csv" in cli.refused(*HUBS, "a.h5ad", "--out=out")
    assert "hubs.csv are not read" in cli("describe", "out").stderr
    assert "hubs.csv has changed" in cli.refused("measure-composition", "out", "--out=next")


def test_a_table_that_was_not_foreseen_gives_way(tmp_path):
    (tmp_path / "novel.csv").write_text("mine")
    folder = OutFolder(tmp_path, JOBS["find_hubs"], report=False)
    with folder.draft() as draft:
        (draft / "novel.csv").write_text("new")
        folder.give_way(draft)
    assert [(tmp_path / name).read_text() for name in ("novel.csv", "novel.littoral.csv")] == ["mine", "new"]


def test_a_data_folder_that_served_as_out_still_stands_for_its_data(cli, tmp_path):
    (data := tmp_path / "study/one").mkdir(parents=True)
    shutil.copy(tmp_path / "a.h5ad", data)
    first, again = (described(cli, *HUBS, data, f"--out={data}") for _ in range(2))
    assert first == again
    assert described(cli, "upload", data)["id"] == first["job"]

    typed_section(1, rows=90).write_h5ad(data / "a.h5ad")
    assert described(cli, "upload", data)["rows"] == 90
    typed_section(2, rows=80).write_h5ad(data / "b.h5ad")
    assert described(cli, "upload", data.parent)["rows"] == 170
    cli(*HUBS, data, f"--out={data}")
    assert len(pd.read_csv(data / "hubs.csv")) == 170


def test_data_put_into_a_results_folder_is_not_ignored(cli, tmp_path):
    result = described(cli, *HUBS, "a.h5ad", "--out=out")["job"]
    ad.read_h5ad(tmp_path / "out/result.h5ad")[:50].copy().write_h5ad(tmp_path / "out/part.h5ad")
    cli("export", "out", "--out=out/tables", "--format=csv")
    cli(*HUBS, "a.h5ad", "--out=out")
    assert described(cli, "upload", "out")["id"] == result
    typed_section(1).write_h5ad(tmp_path / "out/new.h5ad")
    assert "holds both a result and new.h5ad" in cli.refused("upload", "out")


def test_a_report_changes_nothing_about_what_a_folder_stands_for(lab, cli, tmp_path):
    spots = lab.simulate_spots(spots=150, states=3, genes=120, seed=31)  # hubs need states that are really there
    spots["markers"].to_csv(tmp_path / "mine.csv", index=False)
    data = spots.to_anndata()
    ad.AnnData(data.X, data.obs[[]], data.var, obsm={"spatial": data.obsm["spatial"]}).write_h5ad(tmp_path / "b.h5ad")
    fit = ("deconvolve", "b.h5ad", "--markers=mine.csv")
    reported, plain = described(cli, *fit, "--out=reported"), described(cli, *fit, "--out=plain", "--no-report")
    assert "<h2>Hubs</h2>" in (tmp_path / "reported/report.html").read_text()
    del reported["sha256"]["report.html"]
    assert (reported["sha256"], reported["lineage"]) == (plain["sha256"], plain["lineage"])
    assert described(cli, "describe", "reported")["kind"] == "deconvolve"

    assert plain["job"] in described(cli, "delete", "reported")["erased"]
    assert sorted(each["kind"] for each in described(cli, "list")) == ["dataset", "markers"]


def test_deleting_takes_a_data_file_and_finds_a_results_copy(cli):
    cli(*HUBS, "a.h5ad", "--out=out")
    assert "1 result" in cli.refused("delete", "a.h5ad")
    assert len(described(cli, "delete", "a.h5ad", "--with-results")["erased"]) == 2
    copy = described(cli, "upload", "out")["id"]
    assert described(cli, "delete", "out")["erased"] == [copy]
    assert [each["kind"] for each in described(cli, "list")] == ["dataset"]


def test_readers_notices_reach_the_run_record(cli, tmp_path):
    (tmp_path / "long.csv").write_text("type,gene,sign\nA,GENE1,+\nA,GENE2,+\nA,GENE9,-\nB,GENE4,+\nB,GENE5,+\n")
    done = cli("audit-markers", "a.h5ad", "--markers=long.csv", "--out=out", "--no-report", "--json")
    notes = json.loads(done.stdout)["input_notes"]
    assert notes == json.loads((tmp_path / "out/run.json").read_text())["input_notes"]
    assert any("negative" in note for note in notes["markers"])
    assert [*notes["source"], *notes["markers"]] == done.stderr.partition("Job ")[0].splitlines()[
        : sum(map(len, notes.values()))
    ]


@pytest.mark.parametrize("nth", [1, 2, 4, 8])
def test_a_kill_while_files_are_replaced_leaves_one_run_and_no_draft(cli, tmp_path, nth):
    cli(*HUBS, "a.h5ad", "--out=out")
    assert cli("hubs", "a.h5ad", "--hubs=3", "--no-report", "--out=out", kill=("rename", nth)).returncode == -9
    assert list(tmp_path.rglob(".littoral-*"))
    hubs = described(cli, "describe", "out")["parameters"]["hubs"]
    files, record = snapshot(tmp_path / "out"), json.loads((tmp_path / "out/run.json").read_text())
    assert files.pop("run.json") and (files, hubs) == (record["sha256"], record["parameters"]["hubs"])
    cli(*HUBS, "a.h5ad", "--out=out")
    assert not list(tmp_path.rglob(".littoral-*"))
