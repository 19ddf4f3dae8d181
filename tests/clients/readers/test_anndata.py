import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from littoral.errors import BadInputError
from littoral.readers import ReadOptions, read_dataset
from littoral.readers.values import FRACTIONAL, LOGGED, NORMALISED, SCALED, kind_of_values
from tests.clients.readers.layouts import annotated, dense, saved, tissue

MADE = tissue(60, 40, 20)
COUNTS = MADE.counts.toarray()


def logged(counts):
    return np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4).astype(np.float32)


def in_a_layer(name):
    def move(adata):
        adata.layers[name], adata.X = adata.X, logged(COUNTS)
        adata.raw = anndata.AnnData(adata.X, var=adata.var)
        return adata

    return move


def in_raw_with_more_genes(adata):
    adata.raw = adata.copy()
    adata.X = logged(COUNTS)
    return adata[:, :10].copy()


def with_matrix(convert):
    def change(adata):
        adata.X = convert(adata.X)
        return adata

    return change


def symbols_in(column):
    def move(adata):
        adata.var = pd.DataFrame({column: MADE.genes}, index=[f"{each}.7" for each in MADE.gene_ids])
        return adata

    return move


def coordinates_in_obsm(key, convert):
    def move(adata):
        adata.obsm[key] = convert(adata.obsm.pop("spatial"), adata.obs_names)
        return adata

    return move


def coordinates_in_obs(x, y):
    def move(adata):
        adata.obs[[x, y]] = adata.obsm.pop("spatial")
        return adata

    return move


def with_local_coordinates(adata):
    adata.obsm["global"], adata.obsm["spatial"] = MADE.positions, MADE.positions % 100
    return adata


VARIANTS = {
    "plain": lambda adata: adata,
    "counts layer": in_a_layer("counts"),
    "other layer": in_a_layer("before"),
    "raw": in_raw_with_more_genes,
    "dense": with_matrix(lambda counts: counts.toarray().astype(np.int16)),
    "csc": with_matrix(sparse.csc_matrix),
    "feature_name": symbols_in("feature_name"),
    "SYMBOL": symbols_in("SYMBOL"),
    "X_spatial": coordinates_in_obsm("X_spatial", lambda xy, _: xy),
    "three columns": coordinates_in_obsm("spatial", lambda xy, _: np.column_stack([xy, np.zeros(len(xy))])),
    "strings": coordinates_in_obsm("spatial", lambda xy, _: xy.astype(str).astype(object)),
    "y first": coordinates_in_obsm("spatial", lambda xy, ids: pd.DataFrame(xy[:, ::-1], ids, ["y", "x"])),
    "obs": coordinates_in_obs("x", "y"),
    "Seurat": coordinates_in_obs("imagecol", "imagerow"),
    "CosMx": with_local_coordinates,
    "reordered": lambda adata: adata[::-1, ::-1].copy(),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("form", ["memory", ".h5ad"])
def test_every_usual_place_gives_the_same_data(tmp_path, variant, form):
    adata = VARIANTS[variant](annotated(MADE))
    dataset = read_dataset(adata if form == "memory" else saved(adata, tmp_path / f"a{form}"))
    rows, genes = dataset.rows.index.get_indexer(MADE.barcodes), dataset.genes.index.get_indexer(MADE.genes)
    assert min(*rows, *genes) == 0
    np.testing.assert_array_equal(dense(dataset)[rows][:, genes], COUNTS)
    np.testing.assert_allclose(dataset.positions[rows], MADE.positions)


def test_zarr_stores_and_backed_objects_are_read(tmp_path):
    adata = in_a_layer("counts")(annotated(MADE))
    np.testing.assert_array_equal(dense(read_dataset(saved(adata, tmp_path / "a.zarr"))), COUNTS)
    backed = anndata.read_h5ad(saved(annotated(MADE), tmp_path / "a.h5ad"), backed="r")
    np.testing.assert_array_equal(dense(read_dataset(backed)), COUNTS)


def test_the_callers_object_is_never_changed():
    adata = annotated(MADE)
    adata.X.indices[:2], adata.X.data[3] = adata.X.indices[1::-1].copy(), 0
    adata.obs["sample"], adata.obs["in_tissue"] = "a", 1
    before = adata.copy()
    dense(read_dataset(adata))
    np.testing.assert_array_equal(adata.X.indices, before.X.indices)
    np.testing.assert_array_equal(adata.X.data, before.X.data)
    pd.testing.assert_frame_equal(adata.obs, before.obs)
    pd.testing.assert_frame_equal(adata.var, before.var)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("depth", [0.2, 2, 30])
def test_fractional_counts_are_told_from_transformed_values(seed, depth):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(depth * rng.gamma(0.5, 2, 400) * rng.lognormal(0, 0.4, (200, 1))).astype(float)
    factors = counts.sum(axis=1, keepdims=True) / counts.sum(axis=1).mean()
    cases = [
        (FRACTIONAL, counts * rng.uniform(0.7, 1, counts.shape)),
        (FRACTIONAL, counts * 0.7),
        (FRACTIONAL, counts * rng.uniform(0.6, 1, (200, 1))),
        (FRACTIONAL, np.maximum(counts - 0.1 * counts.mean(axis=0) * factors, 0)),
        (LOGGED, logged(counts)),
        (LOGGED, logged(counts)[:, :200]),
        (LOGGED, np.log2(counts / factors + 1)),
        (LOGGED, np.log1p(counts)),
        (LOGGED, logged(counts)[:, :200].round(2)),
        (NORMALISED, counts / factors),
        (NORMALISED, (counts / factors)[:, :200]),
        (SCALED, counts - counts.mean(axis=0)),
    ]
    assert [kind_of_values(sparse.csr_matrix(values, dtype=np.float32)) for _, values in cases] == [k for k, _ in cases]


def test_fractional_counts_are_accepted_with_a_notice_and_logs_refused_with_the_remedy():
    adata = annotated(MADE)
    adata.X.data *= np.random.default_rng(0).uniform(0.7, 1, adata.X.nnz).astype(np.float32)
    dataset = read_dataset(adata)
    np.testing.assert_array_equal(dense(dataset), adata.X.toarray())
    assert any("fractional" in note for note in dataset.notes)
    adata.X = logged(COUNTS)
    with pytest.raises(BadInputError, match=r"X holds log-normalised values.*layers\['counts'\]"):
        read_dataset(adata)


def test_a_layer_can_be_named():
    adata = annotated(MADE)
    adata.layers["doubled"] = adata.X * 2
    np.testing.assert_array_equal(dense(read_dataset(adata, ReadOptions(layer="doubled"))), 2 * COUNTS)
    with pytest.raises(BadInputError, match="layers/doubled"):
        read_dataset(adata, ReadOptions(layer="tripled"))


def test_a_bad_value_outside_the_sample_is_still_refused():
    adata = annotated(tissue(4000))
    adata.X.data[adata.X.indptr[100]] = np.nan
    with pytest.raises(BadInputError, match="nan in row 101"):
        read_dataset(adata).counts[:]


def test_a_truncated_file_names_itself(tmp_path):
    path = saved(annotated(MADE), tmp_path / "cut.h5ad")
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(BadInputError, match=r"cut\.h5ad.*truncated"):
        read_dataset(path)


@pytest.mark.filterwarnings("ignore:Variable names")
def test_repeated_symbols_stay_apart_by_id_or_are_summed():
    adata = annotated(MADE)[:, :3].copy()
    adata.var_names = ["NKX2", "NKX2-1", "NKX2"]
    summed = read_dataset(adata)
    assert list(summed.genes.index) == ["NKX2", "NKX2-1"]
    np.testing.assert_array_equal(dense(summed)[:, 0], COUNTS[:, 0] + COUNTS[:, 2])
    adata.var["gene_ids"] = ["E9", "E5", "E1"]
    adata.X = sparse.csr_matrix(np.tile([0.0, 1, 0], (60, 1)))
    assert list(read_dataset(adata).genes.index) == ["NKX2 (E9)", "NKX2-1", "NKX2"]
    adata.X = sparse.csr_matrix(np.tile([2.0, 1, 1], (60, 1)))
    assert list(read_dataset(adata).genes.index) == ["NKX2", "NKX2-1", "NKX2 (E1)"]


@pytest.mark.parametrize("suffix", ["-1", ".1"])
def test_a_symbol_that_was_made_unique_goes_to_the_feature_with_the_counts(suffix):
    adata = annotated(MADE)[:, :4].copy()
    adata.var_names = ["Qk", "Nkx2", f"Qk{suffix}", f"Nkx2{suffix}"]
    adata.X = sparse.csr_matrix(np.tile([0.0, 1, 3, 2], (60, 1)))
    assert list(read_dataset(adata).genes.index[1:]) == ["Nkx2", "Qk", f"Nkx2{suffix}"]


@pytest.mark.filterwarnings("ignore:Observation names")
def test_joined_sections_are_kept_apart_and_their_filled_in_zeros_are_unmeasured():
    joined = anndata.concat({"a": annotated(MADE), "b": annotated(MADE)[:, 10:]}, join="outer", label="batch")
    dataset = read_dataset(joined)
    assert [section.name for section in dataset.sections] == ["a", "b"]
    assert dataset.rows.index[-1] == f"b_{MADE.barcodes[-1]}"
    assert set(dataset.genes.index[~dataset.measured[1]]) == set(MADE.genes[:10])
    assert dataset.measured[0].all()
    del joined.obs["batch"]
    with pytest.raises(BadInputError, match="--section-column"):
        read_dataset(joined)
    joined.obs_names = [f"spot{row}" for row in range(len(joined))]
    with pytest.raises(BadInputError, match=r"lie on one another.*--section-column none"):
        read_dataset(joined)
    assert len(read_dataset(joined, ReadOptions(section_column="none")).sections) == 1


def test_a_row_without_coordinates_keeps_its_place():
    adata = annotated(MADE)
    adata.obsm["spatial"][3, 0] = np.nan
    assert np.flatnonzero(np.isnan(read_dataset(adata).positions).all(axis=1)).tolist() == [3]


def test_what_littorals_own_exports_state_is_believed():
    adata = annotated(MADE)
    adata.uns["littoral"] = {"values": "intensities", "microns_per_unit": np.array([0.5])}
    dataset = read_dataset(adata)
    assert (dataset.values, dataset.sections[0].microns_per_unit) == ("intensities", 0.5)


def test_protein_panels_are_intensities():
    adata = annotated(MADE)
    adata.X = np.random.default_rng(0).gamma(2, 50, adata.shape)
    assert read_dataset(adata).values == "intensities"


@pytest.mark.filterwarnings("ignore")
def test_spatialdata_stores_give_positions_from_shapes_or_labels(tmp_path):
    spatialdata = pytest.importorskip("spatialdata")
    from spatialdata.models import Labels2DModel, ShapesModel, TableModel

    def table(region):
        adata = annotated(MADE)
        del adata.obsm["spatial"]
        adata.obs["region"], adata.obs["instance"] = pd.Categorical([region] * 60), np.arange(60, 0, -1)
        return TableModel.parse(adata, region=region, region_key="region", instance_key="instance")

    spatialdata.SpatialData(
        shapes={"spots": ShapesModel.parse(MADE.positions[::-1].copy(), geometry=0, radius=1, index=np.arange(1, 61))},
        labels={"cells": Labels2DModel.parse(np.arange(60, 0, -1).reshape(6, 10), dims=("y", "x"))},
        tables={"by_shape": table("spots"), "by_label": table("cells")},
    ).write(tmp_path / "s.zarr")
    with pytest.raises(BadInputError, match="by_label, by_shape"):
        read_dataset(tmp_path / "s.zarr")
    dataset = read_dataset(tmp_path / "s.zarr", ReadOptions(table="by_shape"))
    np.testing.assert_array_equal(dense(dataset), COUNTS)
    np.testing.assert_allclose(dataset.positions, MADE.positions)
    assert read_dataset(tmp_path / "s.zarr", ReadOptions(table="by_label")).positions[12].tolist() == [2.5, 1.5]


def sparse_counts(rows, depth=0.5, genes=300):
    rng = np.random.default_rng(0)
    return rng.poisson(depth * rng.gamma(0.5, 2, genes) * rng.lognormal(0, 0.4, (rows, 1))).astype(np.float32)


def per(total, counts):
    return (counts / counts.sum(axis=1, keepdims=True) * total).round()


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (logged, LOGGED),
        (np.log1p, LOGGED),
        (lambda counts: per(1e6, counts), NORMALISED),
        (lambda counts: per(1e4, counts), NORMALISED),
        (lambda counts: per(1e6, np.c_[counts, counts[::-1] * 3])[:, :300], NORMALISED),
    ],
)
def test_one_transformed_section_among_nine_is_named(change, kind, interleaved):
    counts, sections = sparse_counts(2700), np.arange(2700) % 9 if interleaved else np.arange(2700) // 300
    adata = anndata.AnnData(
        counts.copy(), obs=pd.DataFrame({"section": [f"S{at}" for at in sections]}, map(str, range(2700)))
    )
    adata.X[sections == 4] = change(counts[sections == 4])
    with pytest.raises(BadInputError, match=f"{kind} in the section S4\\."):
        read_dataset(adata)
    adata.layers["before"] = counts
    np.testing.assert_array_equal(read_dataset(adata).counts[:].toarray(), counts)


def test_logged_rows_that_no_column_marks_are_refused_as_they_are_read():
    counts = sparse_counts(3000)
    counts[200:300] = logged(counts[200:300])
    with pytest.raises(BadInputError, match=LOGGED):
        read_dataset(anndata.AnnData(counts)).counts[:]


@pytest.mark.parametrize("depth", [0.1, 5, 300])
def test_counts_are_counts_at_any_depth_and_with_the_gene_dna2(depth):
    counts = sparse_counts(200, depth, 100)
    downsampled = np.random.default_rng(0).multinomial(int(100 * depth), counts[0] / counts[0].sum(dtype=float), 200)
    for each in (counts, downsampled):
        dataset = read_dataset(anndata.AnnData(each, var=pd.DataFrame(index=["DNA2", *(f"G{at}" for at in range(99))])))
        assert (dataset.values, dataset.genes.index[0]) == ("counts", "DNA2")


def test_stray_spaces_make_no_second_label():
    adata = annotated(MADE)
    adata.obs["cell_type"] = pd.Categorical(["T cell", "T cell ", "B"] * 20)
    assert read_dataset(adata).rows["cell_type"].value_counts().to_dict() == {"T cell": 40, "B": 20}


def test_xeniums_pixels_are_not_taken_for_micrometres():
    made = tissue(400)
    adata, microns = annotated(made), made.positions / 14
    adata.obs["cell_area"], adata.obs["control_probe_counts"] = 50.0, 0
    scales = []
    for pixel in (1, 0.2125):
        adata.obsm["spatial"] = microns / pixel
        scales.append(read_dataset(adata).sections[0].microns_per_unit)
    adata.obs[["x_centroid", "y_centroid"]] = microns
    assert [*scales, read_dataset(adata).sections[0].microns_per_unit] == [1, None, 0.2125]


@pytest.mark.parametrize("form", ["{sample}_{id}-1", "{id}-1_{number}", "{id}-1-{sample}", "{sample}.{id}.1"])
@pytest.mark.parametrize("kind", ["visium", "hd", "xenium"])
def test_the_instruments_ids_are_found_in_merged_ones(form, kind):
    letters = np.random.default_rng(0).choice(list("ACGT"), (30, 16))
    own = {
        "visium": list(map("".join, letters)),
        "hd": [f"s_008um_{at:05d}_00007" for at in range(30)],
        "xenium": list(map("".join, np.random.default_rng(0).choice(list("abcdefghijklmnop"), (30, 8)))),
    }[kind]
    adata = annotated(MADE)
    adata.obs["sample"] = np.repeat(["P-1_a", "P-2_a"], 30)
    parts = zip(adata.obs["sample"], np.repeat([1, 2], 30), own * 2, strict=True)
    adata.obs_names = [form.format(sample=sample, number=number, id=each) for sample, number, each in parts]
    rows = read_dataset(adata).rows
    assert (list(rows.index), list(rows["original_id"])) == (list(adata.obs_names), [f"{each}-1" for each in own] * 2)
