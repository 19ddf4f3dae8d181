"""Files from other tools' bug reports, each with the right value."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest

from littoral.errors import BadInputError
from littoral.readers import MarkerTable, ReadOptions, read_dataset, read_input
from tests.clients.readers import layouts


@pytest.fixture
def misread(shared_data):
    return shared_data / "misread"


def markers(folder, name, with_data=False, **options):
    genes = read_dataset(folder / "spots.h5ad").genes.index if with_data else ()
    table = read_input("markers", MarkerTable(folder / name, **options), genes)
    return table.groupby("state", sort=False)["gene"].agg(list).to_dict()


@pytest.mark.parametrize("name", ["seurat_slice_constant", "cosmx_slides_overlap"])
@pytest.mark.parametrize("disguised", [False, True])
def test_stacked_sections(misread, name, disguised):
    adata = anndata.read_h5ad(misread / name / "data.h5ad")
    truth = adata.obs_names.str.split("_").str[0]
    if disguised:
        adata.obs = adata.obs.set_axis(list("abcd")[: adata.obs.shape[1]], axis=1).reset_index(drop=True).rename(str)
    assert list(read_dataset(adata).rows["section"]) == list(truth)


def test_space_rangers_aggregate(misread):
    rows = read_dataset(misread / "spaceranger_aggr").rows
    assert list(rows["section"]) == list(rows.index.str[-1].map({"1": "A", "2": "B"}))


def test_databases_of_markers(misread):
    found, table = (
        markers(misread / "cellmarker_table", "markers.txt"),
        pd.read_table(misread / "cellmarker_table/markers.txt"),
    )
    assert set(found) == set(table.dropna(subset="geneSymbol")["cellName"])
    assert found["Monocyte"][:3] == ["ITGAM", "FCGR3A", "FCGR3B"]
    table = pd.read_excel(path := misread / "celltypist_table/Basic_celltype_information.xlsx").set_index(
        "Low-hierarchy cell types"
    )
    assert markers(path.parent, path.name) == table["Curated markers"].str.findall(r"[^,\s]+").to_dict()
    table = pd.read_excel(path := misread / "sctype_table/ScTypeDB_short.xlsx")
    assert set(markers(path.parent, path.name)) == set(table["cellName"].str.replace("\xa0", " ").str.strip())
    immune = markers(path.parent, path.name, tissue="Immune system")
    assert set(immune) == set(table.query("tissueType == 'Immune system'")["cellName"].str.strip())
    assert "CD27" not in immune["Naive B cells"]
    table = pd.read_table(misread / "mcpcounter_table/genes.txt")
    assert (
        markers(misread / "mcpcounter_table", "genes.txt")
        == table.groupby("Cell population")["HUGO symbols"].agg(list).to_dict()
    )
    assert markers(misread / "spaceranger_diffexp", "differential_expression.csv") == {
        "Cluster 1": ["SAMD11", "PERM1", "TP73"],
        "Cluster 2": ["ISG15", "TNFRSF18", "TNFRSF4"],
    }


def test_a_database_keeps_the_states_that_the_data_can_show(misread):
    folder = misread / "cellmarker_table"
    genes = set(read_dataset(folder / "spots.h5ad").genes.index)
    shown = {state: names for state, names in markers(folder, "markers.txt").items() if genes.intersection(names)}
    assert markers(folder, "markers.txt", with_data=True) == shown
    assert len(markers(misread / "mcpcounter_table", "genes.txt", with_data=True)) == 10


def test_one_logged_section(misread):
    with pytest.raises(BadInputError, match="log-normalised values in the section BZ14"):
        read_dataset(misread / "one_section_logged/data.h5ad")


def test_a_dense_outer_join(misread):
    dataset, theirs = (read(misread / "dense_outer_join/data.h5ad") for read in (read_dataset, anndata.read_h5ad))
    np.testing.assert_array_equal(dataset.counts[:].toarray(), np.nan_to_num(theirs.X))
    np.testing.assert_array_equal(dataset.measured[dataset.rows["section"].cat.codes], ~np.isnan(theirs.X))


@pytest.mark.parametrize("values", [None, "intensities"])
def test_cosmx_protein(misread, values):
    dataset = read_dataset(misread / "cosmx_protein/run", ReadOptions(values=values))
    assert (dataset.values, dataset.genes.index[-1], dataset.set_aside) == (
        "intensities",
        "FOXP3",
        {"control features": 2},
    )


def test_seuratdisk(misread):
    dataset = read_dataset(misread / "seuratdisk_raw_counts/data.h5ad")
    assert (dataset.counts.shape, dataset.genes.index[0]) == ((663, 19), "PLP1")
    with h5py.File(path := misread / "seuratdisk_factor_labels/reference.h5ad") as file:
        names = file["obs/__categories/cell_type"].asstr()[:][file["obs/cell_type"][:]]
    assert list(read_dataset(path).rows["cell_type"]) == list(names)


def test_matrix_markets_companions(misread):
    genes = read_dataset(misread / "features_with_header/sample").genes
    assert (len(genes), genes.loc["PLP1", "gene_id"]) == (19, "ENSG00000123560")
    dataset = read_dataset(misread / "xenium_geo_flat/GSE2")
    assert dataset.platform == "xenium"
    np.testing.assert_allclose(
        dataset.positions, pd.read_csv(misread / "xenium_geo_flat/GSE2/GSM1_A_cells.csv.gz").iloc[:, 1:3]
    )


def test_images(misread, shared_data):
    right = read_dataset(shared_data / "spots/dlpfc/151673").patches.mean(axis=(1, 2))
    for name in ("image_hires_as_lowres/outs", "image_lost_two_samples/data.h5ad"):
        assert np.abs(read_dataset(misread / name).patches.mean(axis=(1, 2)) - right).mean() < 1.5


def test_a_prototypes_pixel_is_unknown(shared_data):
    assert read_dataset(shared_data / "vendor/cosmx_sfe").sections[0].microns_per_unit is None


def test_a_repeated_symbol(misread):
    dataset = read_dataset(misread / "repeated_symbol_qk/filtered_feature_bc_matrix.h5")
    assert dataset.counts[:][:, dataset.genes.index.get_loc("Qk")].sum() == 708


@pytest.mark.parametrize(("size", "bins"), [(8, 1387), (16, 1079)])
def test_seurats_bins(misread, size, bins):
    dataset = read_dataset(misread / "hd_seurat_bin_size/hd.rds", ReadOptions(bin_size=size))
    assert (dataset.platform, len(dataset.rows), dataset.sections[0].microns_per_unit) == ("visium_hd", bins, 0.25)


def test_positions_under_other_names(misread):
    assert len(read_dataset(misread / "array_row_col/spots.h5ad", ReadOptions(coordinates="col,row")).sections) == 1
    slides = read_dataset(misread / "atomx_seurat/atomx.rds").sections
    assert [(each.name, each.microns_per_unit) for each in slides] == [("Slide 1", 1000), ("Slide 2", 1000)]


@pytest.mark.parametrize(
    "name",
    [
        "merscope_sfe/detected_transcripts.csv",
        "xenium_sfe/transcripts.csv.gz",
        "cosmx_sfe/Run5642_S3_Quarter_tx_file.csv",
    ],
)
def test_transcripts_are_no_cells(shared_data, name):
    with pytest.raises(BadInputError, match="a row for each transcript"):
        read_dataset(shared_data / "vendor" / name)


@pytest.mark.parametrize("names", ["dropped", "blank", "entrez"])
def test_a_matrix_saved_without_its_genes_names_is_refused(tmp_path, names):
    folder = layouts.write_slideseq(tmp_path / "beads", layouts.tissue())
    table = pd.read_csv(folder / "MappedDGEForR.csv", index_col=0)
    table.index = [""] * len(table) if names == "blank" else 7157 + np.arange(len(table))
    table.to_csv(folder / "MappedDGEForR.csv", index=names != "dropped")
    if names == "entrez":
        assert read_dataset(folder).genes.index[0] == "7157"
    else:
        with pytest.raises(BadInputError, match="where the genes' names belong"):
            read_dataset(folder)
