"""Every option, given to every reader, changes what is read or is refused."""

from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from littoral.errors import BadInputError
from littoral.readers import MarkerTable, ReadOptions, read_dataset, read_input
from littoral.readers.summary import summarise
from tests.clients.readers import layouts
from tests.clients.readers.saving import text

MADE = layouts.tissue()
ASKED = {
    **dict.fromkeys(["layer", "assay", "object", "section_column", "metadata", "table"], "absent"),
    **dict.fromkeys(["segmented", "raw", "skip_images"], True),
    "values": "intensities",
    "coordinates": "p,q",
    "microns_per_unit": 7.0,
    "spot_diameter": 7.0,
    "bin_size": 100,
    "image": "scan.png",
    "image_scale": 3.0,
    **dict.fromkeys(["alignment", "stains", "nuclei"], "absent"),
    "molecules": "cells",
    "min_quality": 0,
    "expansion": 0,
}


def without_positions(folder, made):
    adata = layouts.annotated(made)
    del adata.obsm["spatial"]
    return adata


def spatialdata_store(folder, made):
    layouts.saved(layouts.annotated(made), folder / "tables/only.zarr")
    return folder


def cell_table(folder, made):
    folder.mkdir()
    table = pd.DataFrame(made.counts.toarray(), columns=made.genes)
    table.assign(x=made.positions[:, 0], y=made.positions[:, 1]).to_csv(folder / "cells.csv", index=False)
    return folder / "cells.csv"


def two_samples(folder, made):
    for name in "ab":
        layouts.write_xenium(folder / name, made)
    return folder


def sheet(folder, made):
    (two_samples(folder, made) / "sheet.csv").write_text("section,path\nA,a\nB,b\n")
    return folder / "sheet.csv"


READERS = [
    *(getattr(layouts, f"write_{name}") for name in ("visium", "hd", "hd_cells", "market", "xenium", "merscope")),
    *(getattr(layouts, f"write_{name}") for name in ("cosmx", "slideseq", "curio", "gem", "legacy", "codex")),
    *(layouts.write_h5ad, layouts.write_zarr, spatialdata_store, without_positions, cell_table, two_samples, sheet),
    lambda folder, made: layouts.write_hd(folder, made) / "binned_outputs/square_008um",
    lambda folder, made: layouts.write_visium(folder, made) / "filtered_feature_bc_matrix.h5",
    lambda folder, made: read_dataset(layouts.annotated(made)),
]


def ignored_options(source, folder):
    """Those that are accepted and leave no mark."""

    def facts(dataset):
        frames = [(each.spot_diameter, each.to_pixels) for each in dataset.sections]
        return summarise(dataset) | {"notes": None, "frames": frames}

    Image.new("RGB", (1500, 1500), "purple").save(folder / "scan.png")
    plain, ignored = read_dataset(source), []
    asked = ASKED | {
        "image": str(folder / "scan.png"),
        "values": "intensities" if plain.values == "counts" else "counts",
    }
    for option in fields(ReadOptions):
        try:
            dataset = read_dataset(source, ReadOptions(**{option.name: asked[option.name]}))
        except BadInputError:
            continue
        has_pictures = dataset.boundaries is not None or any(each.image for each in dataset.sections)
        ignored += [option.name] * (has_pictures if option.name == "skip_images" else facts(dataset) == facts(plain))
    return ignored


@pytest.mark.parametrize("write", READERS)
def test_no_reader_ignores_an_option(tmp_path, write):
    already_met = ["segmented"] * (write is layouts.write_hd_cells)
    assert ignored_options(write(tmp_path / "s", MADE), tmp_path) == already_met


def test_a_refusal_names_the_option(tmp_path):
    with pytest.raises(BadInputError, match="cannot be read with --bin-size") as caught:
        read_dataset(layouts.write_visium(tmp_path / "s", MADE), ReadOptions(bin_size=16))
    assert caught.value.reason == "BAD_OPTION"
    with pytest.raises(BadInputError, match="--bin-size and --segmented contradict"):
        read_dataset(layouts.write_hd(tmp_path / "hd", MADE), ReadOptions(bin_size=8, segmented=True))


def test_an_option_that_the_input_already_meets_is_accepted(tmp_path):
    bins = layouts.write_hd(tmp_path / "hd", MADE) / "binned_outputs/square_008um"
    assert len(read_dataset(bins, ReadOptions(bin_size=8, raw=False, section_column="none")).rows) == len(MADE)


def test_an_instruments_column_may_name_the_sections(tmp_path):
    dataset = read_dataset(layouts.write_cosmx(tmp_path / "s", MADE), ReadOptions(section_column="fov"))
    assert list(dataset.rows["section"]) == list(dataset.rows["fov"].astype(str))


def test_an_aligned_scan_is_read_with_cells(tmp_path):
    Image.new("RGB", (2000, 2000), "purple").save(scan := tmp_path / "scan.png")
    folder = layouts.write_xenium(tmp_path / "s", MADE)
    with pytest.raises(BadInputError, match="--image-scale"):
        read_dataset(folder, ReadOptions(image=str(scan)))
    assert read_dataset(folder, ReadOptions(image=str(scan), image_scale=2)).sections[0].image.scale == 2


def test_a_sheet_neither_hides_an_option_nor_is_ignored(tmp_path):
    path = sheet(tmp_path / "s", MADE)
    path.write_text("section,path,microns_per_unit\nA,a,2\nB,b,3\n")
    with pytest.raises(BadInputError, match="Leave out --microns-per-unit"):
        read_dataset(path, ReadOptions(microns_per_unit=5))
    path.write_text("section,path,assay\nA,a,\nB,b,Xenium\n")
    with pytest.raises(BadInputError, match=r"--assay.*a column named as an option"):
        read_dataset(path)


@pytest.mark.parametrize("option", ["state_column", "gene_column", "tissue", "layout"])
@pytest.mark.parametrize(
    "rows",
    [
        [["T", "Myeloid"], ["CD3E", "LYZ"], ["CD4", "CD68"]],
        [["", "T", "Myeloid"], ["CD3E", 1, 0], ["LYZ", 0, 1]],
        [["T_n", "T_l", "B_n", "B_l"], ["CD3E", 2, "MS4A1", 3], ["CD4", 1.5, "CD19", 2.5]],
        [["state", "gene"], ["T", "CD3E"], ["B", "MS4A1"]],
    ],
)
def test_no_table_of_markers_ignores_an_option(tmp_path, rows, option):
    path = text(rows)(tmp_path)
    assert read_input("markers", path)["state"].nunique() == 2
    with pytest.raises(BadInputError, match=r"absent|--marker"):
        read_input("markers", MarkerTable(path, **{option: "absent"}))


def test_a_result_takes_options_only_where_they_apply(lab, tmp_path):
    data = lab.upload(layouts.annotated(MADE))
    data.export(tmp_path / "data.h5ad")
    with pytest.raises(BadInputError, match="--bin-size"):
        lab.upload(tmp_path / "data.h5ad", bin_size=8)
    scaled = lab.upload(tmp_path / "data.h5ad", microns_per_unit=7).to_anndata()
    np.testing.assert_array_equal(scaled.uns["littoral"]["microns_per_unit"], [7])
