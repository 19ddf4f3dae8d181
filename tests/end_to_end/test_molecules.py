"""Stains and molecules from the instrument's folder to figures, exports and the report."""

import io

import anndata
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PathCollection, PolyCollection
from PIL import Image

from littoral.errors import BadInputError
from tests.clients.browser import PROGRAMS, launched
from tests.clients.readers import instruments

MADE = instruments.section()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return instruments.add_xenium_images(instruments.write_xenium(tmp_path_factory.mktemp("run") / "s", MADE), MADE)


def drawn(figure, kind):
    return next(each for each in figure.axes[0].collections if isinstance(each, kind))


def test_molecules_and_a_stain_are_drawn_with_the_cells(lab, folder):
    figure = lab.upload(folder).plot("G1", molecules=["g2", "HLA-A"], crop=[0, 0, 90, 45], stains="H&E")
    own = MADE.molecules.query("gene in ['G2', 'HLA-A'] and qv >= 20 and x <= 90 and y <= 45")
    assert sorted(map(tuple, drawn(figure, PathCollection).get_offsets())) == sorted(
        zip(own["x"], own["y"], strict=True)
    )
    (image,) = figure.axes[0].images
    assert image.get_extent() == pytest.approx([0, 90, 45, 0]) and image.get_array().mean() > 150
    assert drawn(figure, PolyCollection).get_facecolor()[:, 3].max() < 0.5
    figure.savefig(io.BytesIO(), format="pdf")


def test_a_stored_result_needs_its_own_files_for_molecules(cli, folder, tmp_path):
    cli("check-quality", folder, "--molecules", "cells", "--out", "checked", "--no-report")
    assert len(pd.read_csv(tmp_path / "checked/molecules_by_gene.csv")) == len(instruments.GENES)
    assert "--files" in cli("plot", "checked", "--molecules", "G1", "--out", "a.png", check=False).stderr
    other = instruments.write_xenium(tmp_path / "other", instruments.Section(MADE.centres + 9, MADE.molecules))
    refused = cli("plot", "checked", "--molecules", "G1", "--files", other, "--out", "a.png", check=False)
    assert "its cells lie elsewhere" in refused.stderr
    cli("plot", "checked", "--molecules", "G1,G2", "--files", folder, "--out", "a.png")
    assert Image.open(tmp_path / "a.png").width > 1000


def test_stains_and_tables_travel_in_an_export_and_a_subset(lab, folder, tmp_path):
    (tmp_path / "sheet.csv").write_text(f"section,path,molecules\nA,{folder},cells\nB,{folder},nuclei\n")
    data = lab.upload(tmp_path / "sheet.csv")
    genes = MADE.molecules.query("qv >= 20 and gene != 'Blank-1'")
    assert data.facts["share_in_no_cell"] == pytest.approx((genes["cell"] < 0).mean())
    data.export(tmp_path / "data.h5ad")
    assert lab.upload(tmp_path / "data.h5ad").id == data.id
    part = lab.subset(data, keep={"section": ["B"]})
    assert set(part["molecules_by_gene"]["section"]) == {"B"}
    assert len(part.plot("share_in_no_cell", stains="H&E").axes[0].images) == 1
    assert len(data.figures()) == 2
    with pytest.raises(BadInputError, match="no gene named"):
        part.plot(molecules="absent")


def test_squares_go_to_deconvolve_and_zones(lab, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(0, 400, (40_000, 2)), columns=["global_x", "global_y"])
    is_first = (table["global_x"] < 200) == (rng.random(len(table)) < 0.9)
    table["gene"] = [f"G{at}" for at in rng.integers(0, 10, len(table)) + 10 * ~is_first]
    table.to_parquet(path := tmp_path / "molecules.parquet")
    squares = lab.upload(path, bin_size=20)
    is_left = squares.view.positions[:, 0] < 200
    fit = lab.deconvolve(squares, markers={"one": ["G0", "G1", "G2"], "two": ["G10", "G11", "G12"]})
    assert ((fit["proportions"]["one"] > 0.5) == is_left).all()
    assert pd.crosstab(lab.find_zones(squares, zones=2)["zone"], is_left).max().sum() > 0.95 * len(is_left)


def test_counted_nuclei_give_numbers_of_cells_and_shape_the_prior(lab):
    rng, genes = np.random.default_rng(0), [f"G{at}" for at in range(30)]
    cells = rng.multinomial(rng.choice([1, 2, 20], 300), [0.5, 0.3, 0.2])
    # Every spot is equally deep, so its RNA says nothing of its cells.
    shares = cells / cells.sum(axis=1, keepdims=True)
    counts = rng.poisson(shares @ (np.kron(np.eye(3), np.ones(10)) * 3 + 0.3))
    spots = anndata.AnnData(counts, var=pd.DataFrame(index=genes), obsm={"spatial": rng.uniform(0, 2000, (300, 2))})
    markers = {name: genes[10 * at : 10 * at + 10] for at, name in enumerate("abc")}
    plain = lab.deconvolve(spots, markers=markers)
    spots.obs["counted_nuclei"] = np.r_[np.nan, cells.sum(axis=1)[1:]]
    fit = lab.deconvolve(spots, markers=markers)
    before, after = (np.abs(each["proportions"][[*"abc"]] - shares).mean(axis=None) for each in (plain, fit))
    assert after < before and "cell_numbers" not in plain.matrices
    numbers = fit["cell_numbers"]
    assert numbers.iloc[0].isna().all() and np.abs(numbers[[*"abc"]] - cells).mean(axis=None) < 1
    np.testing.assert_allclose(numbers[1:].sum(axis=1), cells[1:].sum(axis=1), atol=0.01)
    merged = lab.rename_labels(fit, {"b": "a"})["cell_numbers"]
    np.testing.assert_allclose(merged["a"], numbers["a"] + numbers["b"], atol=1e-4)
    spots.obs["counted_nuclei"] = -1
    with pytest.raises(BadInputError, match="counted_nuclei"):
        lab.deconvolve(spots, markers=markers)


@pytest.mark.skipif(not all(PROGRAMS["chromium"]), reason="chromium or its WebDriver is not on PATH")
def test_the_report_shows_each_image_through_the_cells(lab, folder, tmp_path):
    report = lab.report(lab.upload(folder), tmp_path / "report.html")
    read = """const canvas = document.querySelector(".pane canvas");
              return [...canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data];"""

    def share(page, colour):
        """Of the image. Opaque dots would hide every nucleus."""
        pixels = np.reshape(page.run(read), (-1, 4))
        return (np.abs(pixels[pixels[:, 3] == 255, :3] - colour).max(axis=1) < 55).mean()

    nuclei = len(MADE.centres) * np.pi * instruments.NUCLEUS_RADIUS**2 / (200 * 100)
    with launched("chromium", tmp_path) as browser, browser.opened(report) as page:
        page.reveal(page.one(".viewer .stage"))
        page.settle()
        assert 0.4 * nuclei < share(page, [50, 90, 225]) < 1.5 * nuclei
        assert share(page, [230, 170, 215]) < 0.01
        page.set("[name=picture]", "H&E")
        assert share(page, [230, 170, 215]) > 0.5
