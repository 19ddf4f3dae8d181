import gzip
import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.io import mmwrite

from littoral.errors import BadInputError
from littoral.readers import ReadOptions, files, read_dataset
from tests.clients.readers import layouts
from tests.clients.readers.layouts import dense, tissue

MADE = tissue()
WRITERS = {
    "visium": layouts.write_visium,
    "visium_hd": layouts.write_hd,
    "xenium": layouts.write_xenium,
    "merscope": layouts.write_merscope,
    "cosmx": layouts.write_cosmx,
    "slideseq": layouts.write_slideseq,
}


def assert_is_the_tissue(dataset, made=MADE):
    assert list(dataset.genes.index) == made.genes
    np.testing.assert_array_equal(dense(dataset), made.counts.toarray())
    np.testing.assert_allclose(dataset.positions, made.positions)


def refusal(source, **options):
    with pytest.raises(BadInputError) as caught:
        dense(read_dataset(source, ReadOptions(**options)))
    return str(caught.value)


@pytest.mark.parametrize(("platform", "write"), [*WRITERS.items(), ("slideseq", layouts.write_curio)])
def test_the_files_decide_the_platform_not_the_folder_name(tmp_path, platform, write):
    dataset = read_dataset(write(tmp_path / "xenium_visium_hd_outs", MADE))
    assert dataset.platform == platform
    assert_is_the_tissue(dataset)


@pytest.mark.parametrize("platform", WRITERS)
def test_each_missing_or_truncated_file_names_itself_or_is_optional(tmp_path, platform):
    whole = WRITERS[platform](tmp_path / "whole", MADE)
    optional = ("scalefactors_json.json", "cell_boundaries.parquet", "experiment.xenium")
    for at, path in enumerate(path for path in whole.rglob("*") if path.is_file()):
        folder = shutil.copytree(whole, tmp_path / str(at))
        copy = folder / path.relative_to(whole)
        for damage in (lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]), type(copy).unlink):
            damage(copy)
            if path.name in optional:
                assert_is_the_tissue(read_dataset(folder))
            else:
                assert path.name.removeprefix("run_") in refusal(folder)


@pytest.mark.parametrize("name", ["tissue_positions.csv", "tissue_positions_list.csv"])
@pytest.mark.parametrize("header", [True, False])
def test_the_header_is_found_by_content_and_the_first_spot_is_kept(tmp_path, name, header):
    dataset = read_dataset(layouts.write_visium(tmp_path / "s", MADE, name, header))
    assert list(dataset.rows.index) == MADE.barcodes
    assert_is_the_tissue(dataset)


def test_the_scale_comes_from_the_pitch_not_from_the_spot_diameter(tmp_path):
    section = read_dataset(layouts.write_visium(tmp_path / "s", MADE)).sections[0]
    assert section.microns_per_unit == pytest.approx(1 / layouts.PIXELS_PER_MICRON, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda table: table.iloc[1:], "no row for 1 of the 30"),
        (lambda table: table.assign(pxl_row_in_fullres="left"), "'left'"),
        (lambda table: pd.concat([table, table.head(1).assign(array_row=9)]), "repeats"),
    ],
)
def test_positions_that_do_not_join_are_refused(tmp_path, change, expected):
    folder = layouts.write_visium(tmp_path / "s", MADE)
    change(layouts.positions_table(MADE)).to_csv(folder / "spatial/tissue_positions.csv", index=False)
    assert expected in refusal(folder)


@pytest.mark.parametrize("prefix", ["", "CytAssist_FFPE_"])
def test_cytassist_with_plain_or_prefixed_names_keeps_antibodies_out(tmp_path, prefix):
    folder = layouts.write_visium(tmp_path / "s", MADE, prefix=prefix, extra={"HLA-A": "Antibody Capture"})
    dataset = read_dataset(folder)
    assert_is_the_tissue(dataset)
    assert dataset.set_aside == {"antibody capture features": 1}
    assert (dataset.rows["antibody_counts"] == 1).all()


def test_a_raw_matrix_keeps_and_flags_the_spots_outside_the_tissue(tmp_path):
    folder = layouts.write_visium(tmp_path / "s", tissue(10))
    layouts.write_h5(folder / "raw_feature_bc_matrix.h5", MADE, MADE.barcodes)
    table = layouts.positions_table(MADE).assign(in_tissue=[1] * 10 + [0] * 20)
    table.to_csv(folder / "spatial/tissue_positions.csv", index=False)
    assert len(read_dataset(folder).rows) == 10
    assert read_dataset(folder, ReadOptions(raw=True)).rows["in_tissue"].tolist() == [True] * 10 + [False] * 20


def test_a_flat_gzipped_deposit_is_a_cohort(tmp_path):
    samples = {"GSM1_S1": MADE, "GSM2_S1_b": tissue(seed=1)}
    for prefix, made in samples.items():
        layouts.write_market(tmp_path, made, f"{prefix}_")
        layouts.positions_table(made).to_csv(tmp_path / f"{prefix}_tissue_positions_list.csv.gz", index=False)
    dataset = read_dataset(tmp_path)
    assert [section.name for section in dataset.sections] == list(samples)
    assert list(dataset.rows["original_id"]) == MADE.barcodes * 2
    np.testing.assert_array_equal(dense(dataset), np.vstack([made.counts.toarray() for made in samples.values()]))
    assert_is_the_tissue(read_dataset(tmp_path / "GSM1_S1_matrix.mtx.gz"))


def test_a_matrix_without_positions_is_dissociated_cells(tmp_path):
    dataset = read_dataset(layouts.write_market(tmp_path / "cells", MADE))
    assert (dataset.platform, dataset.positions) == ("chromium", None)
    np.testing.assert_array_equal(dense(dataset), MADE.counts.toarray())


def test_visium_hd_offers_bins_and_cells_and_says_which_it_read(tmp_path):
    layouts.write_hd(tmp_path, tissue(40), 2)
    layouts.write_hd(tmp_path, MADE, 8)
    layouts.write_hd_cells(tmp_path, tissue(20))
    default = read_dataset(tmp_path)
    assert default.notes[0].startswith("Read the 8 µm bins. This run has 2 µm bins, 8 µm bins, segmented cells")
    assert len(read_dataset(tmp_path, ReadOptions(bin_size=2)).rows) == 40
    assert "no 15 µm bins" in refusal(tmp_path, bin_size=15)
    cells = read_dataset(tmp_path, ReadOptions(segmented=True))
    assert cells.notes[0].startswith("Read the segmented cells")
    assert cells.rows.index[0] == "cellid_000000001-1"
    assert_is_the_tissue(cells, tissue(20))


def test_xenium_joins_outlines_on_the_vendors_ids_and_totals_its_controls(tmp_path):
    folder = layouts.write_xenium(tmp_path / "s", MADE)
    (folder / "morphology_focus").mkdir()
    (folder / "morphology_focus/ch0000_dapi.ome.tif").write_bytes(b"not an image")
    dataset = read_dataset(folder)
    assert list(dataset.rows.index) == MADE.barcodes
    np.testing.assert_allclose(dataset.boundaries.vertices.reshape(-1, 5, 2), layouts.squares(MADE), rtol=1e-6)
    assert dataset.set_aside == {"control features": 2, "protein expression features": 1}
    assert (dataset.rows["control_counts"] == 2).all()


@pytest.mark.parametrize("further_columns", [0, 24])
def test_merscope_picks_columns_by_name_and_keeps_nineteen_digits(tmp_path, further_columns):
    dataset = read_dataset(layouts.write_merscope(tmp_path / "s", MADE, further_columns))
    assert list(dataset.rows.index) == layouts.merscope_ids(MADE)
    assert_is_the_tissue(dataset)


def test_a_dense_table_cut_at_the_end_of_a_line_is_caught_by_its_companion(tmp_path):
    path = layouts.write_merscope(tmp_path / "s", MADE) / "cell_by_gene.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-4]))
    assert "cell_by_gene.csv has no row for 4 of the 30" in refusal(path.parent)


def test_cosmx_drops_only_background_and_controls(tmp_path):
    dataset = read_dataset(layouts.write_cosmx(tmp_path / "s", MADE))
    assert list(dataset.rows.index[:4]) == ["1_1", "1_2", "1_3", "2_1"]
    assert dataset.set_aside == {"background rows": 1, "control features": 3}


def test_an_empty_row_keeps_its_place(tmp_path):
    made = tissue()
    made.counts.data[:6] = 0
    for platform, write in WRITERS.items():
        assert_is_the_tissue(read_dataset(write(tmp_path / platform, made)), made)


def test_stereoseq_sums_beads_into_bins(tmp_path):
    dataset = read_dataset(layouts.write_gem(tmp_path / "s", MADE))
    assert (dataset.platform, dataset.sections[0].microns_per_unit) == ("stereoseq", 0.5)
    np.testing.assert_array_equal(dataset.positions, MADE.grid * 50 + 25)
    np.testing.assert_array_equal(dense(dataset)[:, dataset.genes.index.get_indexer(MADE.genes)], MADE.counts.toarray())


def test_stereoseq_reads_symbols_offsets_and_cells_and_never_bins_twice(tmp_path):
    path = tmp_path / "chip.gem.gz"
    lines = "geneID\tgeneName\tx\ty\tMIDCounts\nE1\tActb\t0\t0\t2\nE2\tGfap\t20\t0\t3\nE1\tActb\t20\t40\t4\n"
    path.write_bytes(gzip.compress(f"#BinSize=20\n#OffsetX=1000\n{lines}".encode()))
    binned = read_dataset(path)
    assert list(binned.genes.index) == ["Actb", "Gfap"]
    assert binned.positions.tolist() == [[1010, 10], [1030, 10], [1030, 50]]
    assert "multiple" in refusal(path, bin_size=50)
    path.write_text("geneID\tx\ty\tUMICount\tCellID\nActb\t0\t0\t2\t7\nActb\t2\t4\t3\t7\nActb\t9\t9\t1\t0\n")
    cells = read_dataset(path)
    assert (list(cells.rows.index), dense(cells).tolist(), cells.positions.tolist()) == (["7"], [[5]], [[1, 2]])


def test_legacy_arrays_may_be_transposed_and_mangled_and_their_selection_unsorted(tmp_path):
    (tmp_path / "A1.tsv").write_text("X16.92x9.015\tX18.1x9.03\nACTB\t1\t2\n__ambiguous[A+B]\t5\t5\nKRT8\t3\t4\n")
    assert read_dataset(tmp_path / "A1.tsv").positions.tolist() == [[16.92, 9.015], [18.1, 9.03]]
    selection = "x\ty\tnew_x\tnew_y\tpixel_x\tpixel_y\n18\t9\t18\t9\t1800\t900\n17\t9\t17\t9\t1700\t900\n"
    (tmp_path / "A1_selection.tsv").write_text(selection)
    dataset = read_dataset(tmp_path)
    assert (dense(dataset).tolist(), dataset.positions.tolist()) == ([[1, 3], [2, 4]], [[1700, 900], [1800, 900]])
    assert dataset.sections[0].microns_per_unit == pytest.approx(2)


def test_akoya_exports_are_intensities_without_their_stain(tmp_path):
    dataset = read_dataset(layouts.write_codex(tmp_path / "s", MADE))
    assert (dataset.platform, dataset.values, dataset.rows.index[0]) == ("codex", "intensities", "1")
    np.testing.assert_array_equal(dense(dataset), MADE.counts.toarray() + 0.25)


@pytest.mark.parametrize(
    "header",
    [
        "Centroid X µm,Centroid Y µm,Cell: Area,CD8: Cell: Mean,CD8: Nucleus: Mean,DAPI: Cell: Mean",
        "Centroid X Âµm,Centroid Y Âµm,Cell: Area,Cell: CD8: Mean,Cell: CD8: Max,Cell: Blank2: Mean",
        "X_centroid,Y_centroid,MajorAxisLength,CD8_cellMask,CD8_nucleiMask,Hoechst1_cellMask",
    ],
)
def test_only_markers_are_read_from_a_table_of_cells(tmp_path, header):
    (tmp_path / "t.csv").write_bytes(f"{header}\n1,2,50,7,8,9\n3,4,60,5,6,7\n".encode("cp1252"))
    dataset = read_dataset(tmp_path / "t.csv")
    assert (dataset.values, list(dataset.genes.index), dense(dataset).tolist()) == ("intensities", ["CD8"], [[7], [5]])
    assert dataset.positions.tolist() == [[1, 2], [3, 4]]


def test_dense_text_never_becomes_a_dense_matrix(tmp_path):
    made = tissue(4000, 3000, 10)
    path = layouts.write_legacy(tmp_path / "s", made)
    tracemalloc.start()
    dataset = read_dataset(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert dataset.counts[:].sum() == made.counts.sum()
    assert peak < 4000 * 3000 * 4 / 3


def test_limits_are_checked_before_anything_is_allocated(tmp_path, monkeypatch):
    folder = layouts.write_market(tmp_path / "cells", MADE)
    (folder / "matrix.mtx.gz").write_text(
        "%%MatrixMarket matrix coordinate integer general\n12 30 99000000000\n1 1 1\n"
    )
    assert "past the limit" in refusal(folder)
    monkeypatch.setitem(files.LIMITS, "bytes in a small table", 2**23)
    (folder / "barcodes.tsv.gz").write_bytes(gzip.compress(b"A\n" * 2**23, 1))
    assert "barcodes.tsv.gz is past the limit" in refusal(folder)


def test_unknown_inputs_say_what_was_expected(tmp_path):
    assert "does not exist" in refusal(tmp_path / "absent")
    assert "Expected an .h5ad" in refusal(tmp_path)
    (tmp_path / "seurat.qs").write_text("x")
    assert "saveRDS" in refusal(tmp_path / "seurat.qs")


@pytest.mark.parametrize(
    ("name", "header", "microns"),
    [
        ("a.gem", "#Stereo-seqChip=DP8400013846TR_F5\n", 0.715),
        ("a.gem", "#STOmicsChip=DP800001TR\n", 0.85),
        ("a.gem", "#StereoChip=C01234A1\n", 0.5),
        ("GSM1_DP8400013846TR_F5.gem", "", 0.715),
        ("Y01234A1.tissue.gem", "", 0.5),
        ("Brain.gem", "", None),
        ("a.gem", "#Stereo-seqChip=Q1\n", None),
    ],
)
def test_stereoseqs_scale_is_its_chips(tmp_path, name, header, microns):
    (tmp_path / name).write_text(f"{header}geneID\tx\ty\tMIDCount\nActb\t0\t0\t2\n")
    assert read_dataset(tmp_path / name).sections[0].microns_per_unit == microns


def test_cosmxs_scale_is_what_its_files_show(tmp_path):
    folder = layouts.write_cosmx(tmp_path / "s", MADE)
    matrix, cells = folder / "run_exprMat_file.csv", folder / "run_metadata_file.csv"
    scales = [read_dataset(folder).sections[0].microns_per_unit]
    matrix.write_text(matrix.read_text().replace("SystemControl", "NegPrb"))
    scales.append(read_dataset(folder).sections[0].microns_per_unit)
    pd.read_csv(cells).assign(Area=1000, **{"Area.um2": 1000 * 0.168**2}).to_csv(cells, index=False)
    assert [*scales, read_dataset(folder).sections[0].microns_per_unit] == [0.120280945, None, pytest.approx(0.168)]


def test_visium_hds_scale_agrees_with_its_bins(tmp_path):
    made = tissue(2500)
    made.grid = np.indices((50, 50)).reshape(2, -1).T
    made.positions = made.grid[:, ::-1] * 8 / 0.5
    assert read_dataset(layouts.write_hd(tmp_path, made)).sections[0].microns_per_unit == pytest.approx(0.5)


@pytest.mark.parametrize("form", ["headers", "R", "symbols first", "transposed"])
def test_matrix_markets_lists_are_read_by_their_content(tmp_path, form):
    layouts.write_market(tmp_path, MADE)
    for path in tmp_path.glob("*.tsv.gz"):
        path.unlink()
    genes, barcodes = pd.DataFrame({"ENSEMBL": MADE.gene_ids, "SYMBOL": MADE.genes}), pd.DataFrame({"x": MADE.barcodes})
    for name, table in (("genes", genes.iloc[:, :: -1 if form == "symbols first" else 1]), ("barcodes", barcodes)):
        table.to_csv(tmp_path / f"{name}.csv", index=form == "R", header=form in ("headers", "R"))
    if form == "transposed":
        with gzip.open(tmp_path / "matrix.mtx.gz", "wb") as file:
            mmwrite(file, MADE.counts)
    dataset = read_dataset(tmp_path)
    assert (list(dataset.genes.index), list(dataset.genes["gene_id"])) == (MADE.genes, MADE.gene_ids)
    assert list(dataset.rows.index) == MADE.barcodes
    np.testing.assert_array_equal(dense(dataset), MADE.counts.toarray())


@pytest.mark.parametrize("name", ["features.tsv.gz", "GSE9_features.tsv.gz", "GSE9_genes.tsv.gz"])
@pytest.mark.parametrize("form", ["{sample}_{file}", "{sample}/{file}", "{accession}_{stem}_{letter}.{suffix}"])
def test_a_deposits_samples_may_share_their_features(tmp_path, name, form):
    for sample in ("GSM1_A", "GSM2_B"):
        made = layouts.write_market(tmp_path / "made", MADE)
        layouts.positions_table(MADE).to_csv(made / "tissue_positions_list.csv", index=False, header=False)
        (tmp_path / "GSE9").mkdir(exist_ok=True)
        (made / "features.tsv.gz").replace(tmp_path / "GSE9" / name)
        for file in list(made.iterdir()):
            stem, _, suffix = file.name.partition(".")
            parts = {"accession": sample[:4], "letter": sample[-1], "stem": stem, "suffix": suffix}
            target = tmp_path / "GSE9" / form.format(sample=sample, file=file.name, **parts)
            target.parent.mkdir(exist_ok=True)
            file.replace(target)
    dataset = read_dataset(tmp_path / "GSE9")
    assert ([each.name for each in dataset.sections], list(dataset.genes.index)) == (["GSM1_A", "GSM2_B"], MADE.genes)
    np.testing.assert_allclose(dataset.positions, np.tile(MADE.positions, (2, 1)))


def test_a_sample_takes_no_other_samples_features_and_no_packed_positions(tmp_path):
    for sample in ("GSM1_", "GSM2_"):
        layouts.write_market(tmp_path, MADE, sample)
    (tmp_path / "GSM2_features.tsv.gz").unlink()
    with pytest.raises(BadInputError, match="GSM2 lacks the features"):
        read_dataset(tmp_path)
    (tmp_path / "GSM1_spatial.tar.gz").touch()
    with pytest.raises(BadInputError, match=r"GSM1_spatial\.tar\.gz\. Unpack"):
        read_dataset(tmp_path)


def test_counts_whose_zeros_are_blank(tmp_path):
    path = layouts.write_legacy(tmp_path / "s", MADE)
    table = pd.read_table(path, index_col=0)
    table.astype(object).where(table > 0).to_csv(path, sep="\t")
    np.testing.assert_array_equal(dense(read_dataset(path)), MADE.counts.toarray())
