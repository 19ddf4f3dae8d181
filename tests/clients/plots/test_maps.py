"""Any gene, state or label, on the tissue, on an embedding or by a labelling."""

import io
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from fontTools.ttLib import TTFont
from matplotlib import font_manager
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_hex

from littoral.errors import BadInputError
from littoral.plots import figure
from littoral.plots.charts import draw_table
from littoral.plots.colours import FADED, UNKNOWN, Palette
from littoral.plots.drawing import Boxes, Label, Path, Points
from littoral.store.cautions import whole_caution
from littoral.store.dataset import Boundaries
from littoral.store.output import Chart, Output
from littoral.store.view import View
from tests.clients.results import (
    PITCH,
    SIDE,
    STATES,
    fit_output,
    grid_dataset,
    hubs_output,
    reviewed_study,
    stored_view,
)


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    return reviewed_study(tmp_path_factory.mktemp("study"))


def maps(drawn):
    return [axes for axes in drawn.axes if not axes.axison]


def marks(view, chart, table, kind, guides=None):
    (panel,) = draw_table(chart, table, Palette([view]), 1000, guides).panels
    return panel, [mark for mark in panel.marks if isinstance(mark, kind)]


def test_a_gene_is_drawn_as_scanpy_normalises_it_and_is_blank_where_it_was_not_measured(tmp_path):
    sc = pytest.importorskip("scanpy")
    dataset = grid_dataset(with_images=False)
    measured = np.ones((2, 30), bool)
    measured[0, 7] = False
    view = stored_view(tmp_path, dataset=Output(dataset=replace(dataset, measured=measured)))
    adata = sc.AnnData(dataset.counts.copy())
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    left, right = maps(figure(view, "gene7"))
    np.testing.assert_allclose(right.collections[0].get_array(), adata.X[SIDE**2 :, 7].toarray().ravel(), 1e-5)
    assert [to_hex(each.get_facecolor()[0]) for each in left.collections] == [FADED]
    (raw,) = maps(figure(view, "GENE7", section="right", normalise=False))
    np.testing.assert_array_equal(raw.collections[0].get_array(), dataset.counts[SIDE**2 :, 7].toarray().ravel())


def test_every_state_is_drawn_in_every_section_or_the_figure_is_refused(tmp_path):
    dataset = grid_dataset([f"S{at}" for at in range(11)], with_images=False)
    shares = pd.DataFrame(np.full((len(dataset.rows), 60), 1 / 60), columns=[f"state {at}" for at in range(60)])
    fit = Output(matrices={"proportions": shares.iloc[:, :11], "wide": shares})
    view = stored_view(tmp_path, dataset=Output(dataset=dataset), deconvolve=fit)
    assert len(maps(figure(view, "proportions"))) == 121
    with pytest.raises(BadInputError, match="660 maps"):
        figure(view, "wide")


def test_crop_highlight_outline_palette_and_opacity_do_what_they_say(view):
    options = {"section": "right", "image": False, "palette": {"Hub 1": "red"}, "opacity": 0.5}
    (axes,) = maps(figure(view, "hub", highlight="cancer", outline="Hub 1", crop=(100, 125, 500, 475), **options))
    assert (axes.get_xlim(), axes.get_ylim()) == (pytest.approx((100, 500)), pytest.approx((475, 125)))
    faded, chosen, _, line = axes.collections
    assert chosen.get_offsets()[:, 0].max() < 6.5 * PITCH < faded.get_offsets()[:, 0].min()
    assert (to_hex(chosen.to_rgba(0)), chosen.get_alpha(), len(axes.images)) == ("#ff0000", 0.5, 0)
    inside = shapely.contains_xy(shapely.Polygon(*line.get_segments()), *view.positions.T)
    assert isinstance(line, LineCollection) and (inside == (view.column("hub") == "Hub 1")).all()

    (zoomed,) = maps(figure(view, "Tumour", section="right", crop="Hub 1", palette="magma", limits=(0.2, 0.4)))
    assert zoomed.get_xlim() == pytest.approx((2 * PITCH, 11 * PITCH), abs=1)
    assert (zoomed.collections[0].get_clim(), to_hex(zoomed.collections[0].to_rgba(0.2))) == ((0.2, 0.4), "#000004")


def test_an_absent_state_is_named_so_and_does_not_glow(view):
    drawn = figure(view, ["=1+1", "Tumour"], section="right")
    assert {"=1+1 (absent)", "Tumour"} <= {text.get_text() for text in drawn.texts}
    assert maps(drawn)[0].collections[0].get_clim() == (0, 1)
    assert maps(figure(view, "=1+1", cautions=False))[0].collections[0].get_clim() == (0, 0.2)


def test_panels_are_lettered_and_say_what_they_lack_and_that_the_fit_is_poor(tmp_path):
    def texts(*names, **options):
        return [text.get_text() for text in figure(view, names, **options).texts]

    dataset = grid_dataset()
    dataset = replace(dataset, rows=dataset.rows.assign(drawn=np.where(dataset.rows["section"] == "right", "x", None)))
    fit = replace(fit_output(dataset), tables={"fit_verdict": whole_caution("fit", "poor", "it explains little")})
    view = stored_view(tmp_path, dataset=Output(dataset=dataset), deconvolve=fit, find_hubs=hubs_output(dataset))
    assert [text for text in texts("GENE0", "GENE1", "GENE2") if len(text) == 1] == ["a", "b", "c"]
    assert {"a", "b", "No labels"} <= set(texts("drawn")) and "a" not in texts("drawn", letters=False)
    assert not {"a", "No labels"} & set(texts("drawn", section="right"))
    assert [axes.texts[-1].get_text() for axes in figure(view, "Volcano").axes] == ["a", "b"]
    assert "Poor fit: it explains little." in set(texts("Tumour")) - set(texts("GENE0"))


@pytest.mark.parametrize("image", [True, False])
def test_spots_that_are_large_enough_to_see_have_their_true_size(tmp_path, image):
    dataset = grid_dataset(["only"])
    dataset = replace(dataset, sections=(replace(dataset.sections[0], spot_diameter=15.0),))
    (axes,) = maps(figure(stored_view(tmp_path, dataset=Output(dataset=dataset)), "GENE0", image=image))
    assert axes.collections[-1].get_widths() == pytest.approx([15])


def test_a_chinese_name_is_drawn_in_a_font_that_has_it_and_never_as_boxes(tmp_path, monkeypatch):
    dataset = grid_dataset(["only"])
    view = stored_view(tmp_path, dataset=Output(dataset=replace(dataset, rows=dataset.rows.assign(part="肿瘤"))))
    installed = []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: installed)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    with pytest.raises(BadInputError, match="No installed font has the letters 瘤肿"):
        figure(view, "part").savefig(tmp_path / "part.png")
    figure(view, "part").savefig(tmp_path / "part.svg")
    assert "肿瘤" in (tmp_path / "part.svg").read_text()

    # Matplotlib's own font under another name, with two of its letters standing for the Chinese ones.
    font = TTFont(font_manager.findfont("DejaVu Sans"))
    for table in font["cmap"].tables:
        table.cmap |= {ord("肿"): "A", ord("瘤"): "B"} if table.isUnicode() else {}
    for record in font["name"].names:
        record.string = "Stand-in" if record.nameID in (1, 4, 6, 16) else record.string
    font.save(tmp_path / "stand-in.ttf")
    installed.append(str(tmp_path / "stand-in.ttf"))
    with warnings.catch_warnings(action="error"):  # as matplotlib warns of each box
        for suffix in ("png", "pdf"):
            figure(view, "part").savefig(tmp_path / f"part.{suffix}")
    assert b"Stand-in" in (tmp_path / "part.pdf").read_bytes()


def test_an_embedding_takes_any_name_and_cells_are_drawn_by_their_outlines(view, tmp_path):
    (axes,) = maps(figure(view, "GENE0", embedding="latent", section=["right", "shallow"], normalise=False))
    rows = view.section_codes > 0
    wanted = np.c_[view.matrix("latent")[rows], view.dataset.counts[:][rows, 0].toarray()]
    shown = np.c_[axes.collections[0].get_offsets(), axes.collections[0].get_array()]
    np.testing.assert_allclose(np.unique(shown, axis=0), np.unique(wanted, axis=0))

    dataset = grid_dataset(with_images=False)
    triangles = dataset.positions[:-1, None] + np.array([[0, -20], [20, 10], [-20, 10]])
    boundaries = Boundaries(triangles.reshape(-1, 2), np.r_[np.arange(len(triangles) + 1), len(triangles)] * 3)
    cells = stored_view(tmp_path, dataset=Output(dataset=replace(dataset, boundaries=boundaries)))
    dot, outlined = maps(figure(cells, "GENE1", section="right"))[0].collections
    assert isinstance(outlined, PolyCollection) and len(dot.get_offsets()) == 1
    np.testing.assert_allclose([path.vertices[:3] for path in outlined.get_paths()], triangles[SIDE**2 :])


def test_summaries_by_a_labelling_hold_the_groups_own_figures(view):
    labels, counts = view.column("pathology"), view.dataset.counts[:].toarray()
    dots = figure(view, ["GENE0", "GENE1"], by="pathology").axes[0]
    detected = pd.DataFrame(counts[:, :2] > 0).groupby(labels.to_numpy()).mean().to_numpy().T.ravel()
    areas = dots.collections[0].get_sizes()
    np.testing.assert_allclose((areas / areas.max())[detected > 0], (detected / detected.max())[detected > 0])
    assert [text.get_text() for text in dots.get_yticklabels()] == ["cancer", "stroma"]

    bars = figure(view, "proportions", by="pathology").axes[0].collections[0].get_paths()
    means = view.matrix("proportions").groupby(labels).mean()
    np.testing.assert_allclose([np.ptp(bar.vertices[:, 0]) for bar in bars], means.T.to_numpy().ravel(), atol=1e-6)


def test_groups_of_patients_are_drawn_as_one_point_a_patient(tmp_path):
    dataset = grid_dataset([*"abcde"], with_images=False)
    patient = dataset.rows["section"].map({"a": "P1", "b": "P1", "c": "P2", "d": "P3", "e": "P4"})
    dataset = replace(dataset, rows=dataset.rows.assign(patient=patient, group=np.where(patient < "P3", "x", "y")))
    view = stored_view(tmp_path, dataset=Output(dataset=dataset), deconvolve=fit_output(dataset))
    points = figure(view, "Tumour", by="group").axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(points[:, 1], view.matrix("proportions")["Tumour"].groupby(patient).mean(), 1e-5)
    assert list(points[:, 0].round()) == [0, 0, 1, 1]


def test_states_hubs_and_labels_share_no_colour_and_a_later_step_changes_none(view):
    names = [*STATES, "cancer", "stroma", "Hub 1", "Hub 2"]
    colours = Palette([view]).mapping(names)
    assert len(set(colours.values())) == len(names)
    assert Palette([View(view.steps[:2])]).mapping(names[:6]).items() <= colours.items()
    table = pd.DataFrame({"bar": "a", "part": ["unassigned", "Tumour"], "share": [0.25, 0.75]})
    _, (boxes,) = marks(view, Chart("stacked", "", "", "bar", "share", group="part"), table, Boxes)
    assert (boxes.colours[-1], boxes.left[-1]) == (UNKNOWN, 0.75)


def test_a_genome_names_its_chromosomes_a_tree_has_its_edges_and_guides_are_marked(view):
    windows = pd.DataFrame({"chromosome": ["chr2"] * 600 + ["chr10"] * 200 + ["chrX"] * 200, "window": range(1000)})
    windows = windows.assign(clone="c", ratio=np.where(windows["chromosome"] == "chr10", 0.5, 0))
    panel, (boxes,) = marks(view, Chart("genome", "", "", "window", "clone", "ratio", "chromosome"), windows, Boxes)
    assert panel.x.ticks == {300: "2", 700: "10", 900: "X"}
    is_gain = np.array(boxes.colours) != boxes.colours[0]
    assert (boxes.left[is_gain].min(), boxes.right[is_gain].max()) == (600, 800)

    nodes = pd.DataFrame({"x": [0.0, 1, 2, 5], "y": [0.0, 1, 0, 5], "px": [0, 0, 1, np.nan], "py": [0, 0, 1, np.nan]})
    _, edges = marks(view, Chart("tree", "", "", "x", "y", low="px", high="py"), nodes, Path)
    assert [[*edge.x, *edge.y] for edge in edges[1:]] == [[1, 0, 1, 0], [2, 1, 0, 1]]

    guides = pd.DataFrame({"label": ["Chosen", "Needed"], "x": [1, None], "y": [None, 8]})
    panel, lines = marks(view, Chart("lines", "", "", "x", "y"), nodes, Path, guides)
    assert [(line.tip, line.x[0] == line.x[1]) for line in lines if line.is_dashed] == [("Chosen", 1), ("Needed", 0)]
    assert panel.y.end > 8


def test_a_volcano_names_its_strongest_genes_and_a_sankeys_bands_have_their_weights(view):
    tests = pd.DataFrame({"gene": ["UP", "DOWN", "FLAT"], "effect": [2, -1, 0.1], "fdr": [0, 1e-100, 0.9]})
    chart = Chart("volcano", "", "", "effect", "fdr", "gene")
    assert [label.text for label in marks(view, chart, tests, Label)[1]] == ["UP", "DOWN"]
    assert list(marks(view, chart, tests, Points)[1][0].y.round()) == [300, 100, 0]
    flows = pd.DataFrame({"from": [*"aab"], "to": [*"xyx"], "weight": [1, 2, 5]})
    _, bands = marks(view, Chart("sankey", "", "", "from", "to", "weight"), flows, Path)
    assert [(band.y[-1] - band.y[0]) / 30 for band in bands] == pytest.approx([1, 2, 5])


def test_a_saved_figure_keeps_its_text_and_its_width(view):
    drawn = figure(view, "Tumour", width=89)
    drawn.savefig(svg := io.BytesIO(), format="svg")
    assert b">Tumour</text>" in svg.getvalue() and drawn.get_figwidth() * 25.4 == pytest.approx(89)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("GENE", {}, "Try: 'GENE"),
        ("Tumour", {"section": "rigth"}, "'right'"),
        ("Tumour", {"crop": (5000, 0, 6000, 10)}, "from 50 to 600 across"),
        ("Tumour", {"crop": (1, 2, 0, 3)}, "left < right"),
        ("Tumour", {"opacity": 50}, "from 0 to 1"),
        ("Tumour", {"palette": "virdis"}, "'viridis'"),
        ("Tumour", {"embedding": "umap"}, "Run `umap` first"),
        ("Tumour", {"shape": "cells"}, "no cell outlines"),
        ("Tumour", {"by": "hub", "crop": "Hub 1"}, "takes no crop"),
        ("hub", {"highlight": "hub=Hub 3"}, "'Hub 2'"),
        ("hub", {"palette": {"Hub 7": "red"}}, "'Hub 2'"),
        ("Heatmap", {"section": "right"}, "takes no section"),
        ("Heatmap", {"kind": "chord"}, "heatmap, dots"),
    ],
)
def test_what_cannot_be_drawn_is_refused_with_the_remedy(view, name, options, message):
    with pytest.raises(BadInputError, match=message):
        figure(view, name, **options)
