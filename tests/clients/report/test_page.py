"""The page as a reader meets it, in Chromium and Firefox: by what is on the screen and under the pointer."""

import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

from littoral.exports import export
from littoral.plots.colours import MISSING, VIRIDIS, Palette, channels
from littoral.report import maps, write_report
from littoral.store.cautions import whole_caution
from littoral.store.dataset import Image as TissueImage
from littoral.store.output import Chart, Output
from littoral.store.view import View
from tests.clients.browser import LAPTOP, PHONE, PROGRAMS, TABLET, launched
from tests.clients.results import MARKUP, SIDE, fit_output, grid_dataset, reviewed_study, stored_view

LEFT, RIGHT = ".pane:first-child", ".pane:last-child"
FADED = "#e8ebee"


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request, tmp_path_factory):
    pytest.importorskip("selenium")
    if not all(PROGRAMS[request.param]):
        pytest.skip(f"{request.param} or its WebDriver is not on PATH")
    with launched(request.param, tmp_path_factory.mktemp("downloads")) as started:
        yield started


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    return reviewed_study(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def colours(view):
    return Palette([view]).mapping(["Hub 1", "Hub 2", "cancer", "stroma"])


@pytest.fixture(scope="module")
def report(view, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report([view, View(view.steps[:2])], path)
    return path


@pytest.fixture
def page(browser, report):
    with browser.opened(report) as page:
        yield page


def where(picture, colour):
    return np.argwhere(np.abs(np.asarray(picture.convert("RGB"), int) - channels(colour)).max(axis=2) < 6)[:, ::-1]


def painted(page, colour, pane=LEFT):
    """Where the screen shows this colour in a large map, as (x, y) in the window."""
    left, top, width, height = page.box(f"{pane} .stage").round().astype(int).tolist()
    return where(page.screenshot().crop((left, top, left + width, top + height)), colour) + np.array([left, top])


def show_hubs(page, colours):
    """Returns where on the screen the spot in a given column and row of the right section lies."""
    page.run("document.querySelector('.viewer').scrollIntoView()")
    page.set("[name=section]", "right")
    page.click("[name=image]")
    page.set(f"{LEFT} [name=map]", "Hubs")
    island = painted(page, colours["Hub 1"])
    centre, pitch = (island.min(axis=0) + island.max(axis=0)) / 2, np.ptp(island[:, 0]) / 5.8
    return lambda column, row: centre + pitch * (np.array([column, row]) - 5.5)


def test_the_page_opens_with_a_verdict_whose_cautions_reach_the_maps(page, view):
    parts = ["Verdict", "Tissue", "Leading genes", "Quality control", "Marker audit", "Cell states", "Hubs", "Methods"]
    assert page.texts("nav a") == parts
    assert page.texts(".verdict dt") == [
        "Poor section",
        "Unreliable state",
        "Doubtful state",
        "Incomplete marker list",
        "Absent state",
    ]
    assert re.match(r"shallow\. Its typical spot has 2\d counts, against 1\d\d in", page.texts(".verdict dd")[0])
    assert "2 of 3 sections and 1 of 4 states passed" in page.texts(".verdict p")[0]
    assert "No result for 1 spot: no counts." in page.texts(".notes li") == page.texts(".noted li")
    assert page.texts(".verdict dd")[1].count(MARKUP) == 2 and not page.all("img")
    assert page.texts(".methods")[0].startswith("Data were analysed with Littoral test. Spots were deconvolved (He")
    assert [reference[:4] for reference in page.texts(".references li")] == ["He S"]

    tumour = view.matrix("proportions")["Tumour"].mean()
    assert page.texts(f"{LEFT} .legend p")[0].startswith("Mean share of cells in all sections")
    assert page.texts(f"{LEFT} .labels button")[0] == f"Tumour{tumour:.0%}"
    page.click(".verdict button", "=1+1")
    assert page.texts(f"{RIGHT} .caution") == ["Absent state: no section shows its markers."]
    assert len(painted(page, VIRIDIS[0], RIGHT)) > 1000 > 0 == len(painted(page, VIRIDIS[-1], RIGHT))
    page.click(".verdict button", "shallow")
    assert page.texts(".status .caution")[0].startswith("Poor section: its typical spot")


def test_hovering_gives_a_spots_values_in_both_maps_and_never_stale_ones(page, view, colours):
    spot = show_hubs(page, colours)
    page.set(f"{LEFT} [name=map]", "Cell states")
    page.set(f"{LEFT} [name=layer]", "Mono/Macro (doubtful)")
    page.set(f"{RIGHT} [name=map]", "Genes")
    assert np.ptp(painted(page, VIRIDIS[0], RIGHT)[:, 0]) == pytest.approx(
        np.ptp([spot(0, 0), spot(5.8, 0)], 0)[0], abs=5
    )
    page.gesture([spot(4, 3)], press=False)
    row = SIDE * SIDE + 3 * SIDE + 4
    share, lines = view.matrix("proportions").iloc[row]["Mono/Macro"], page.texts("#tip div")
    assert lines[0] == f"{view.ids[row]} · right"
    assert page.texts("#tip .shown")[0].startswith(f"Mono/Macro (doubtful){share:.1%} ({100 * share / 2:.0f}–5")
    assert {"HubHub 1", "Pathologycancer", "GENE020 counts"} < set(lines) and "90% interval" in lines[-1]
    assert page.box(f"{RIGHT} .ring")[1] == page.box(f"{LEFT} .ring")[1] > 0
    page.gesture([spot(4, 3), spot(6, 3)])
    assert page.all("#tip[hidden]")

    part = page.reveal(page.all("figure:has([aria-label=Stacked]) [data-tip]")[-1])
    page.gesture(
        [page.run("const b = arguments[0].getBoundingClientRect(); return [b.x + 9, b.y + 5]", part)], press=False
    )
    assert f"Share: 0.5\nState: {MARKUP}" in page.texts("#tip")[0]


def test_the_maps_move_together_and_the_scale_bar_stays_true(page, colours):
    def island_microns(island):
        return (
            (np.ptp(island[:, 0]) + 1) * float(page.texts(".bar span")[0].removesuffix(" µm")) / page.box(".bar i")[2]
        )

    spot = show_hubs(page, colours)
    page.set(f"{RIGHT} [name=map]", "Hubs")
    before = painted(page, colours["Hub 1"], RIGHT)
    assert island_microns(before) == pytest.approx(580, rel=0.02)
    page.click("[name=in]")
    zoomed = painted(page, colours["Hub 1"], RIGHT)
    assert np.ptp(zoomed[:, 0]) == pytest.approx(1.6 * np.ptp(before[:, 0]), rel=0.02)
    assert island_microns(zoomed) == pytest.approx(580, rel=0.02)
    page.gesture(np.round(spot(5, 5)) + np.linspace(0, [80, -20], 3))
    assert painted(page, colours["Hub 1"], RIGHT).mean(axis=0) - zoomed.mean(axis=0) == pytest.approx((80, -20), abs=1)


def test_labels_outline_and_highlight_any_map_and_give_each_states_share(page, view, colours):
    small_maps = "return [...document.querySelectorAll('.gallery canvas')].map((canvas) => canvas.toDataURL()).join()"
    before = page.run(small_maps)
    spot = show_hubs(page, colours)
    assert page.run(small_maps) == before
    page.click(f"{LEFT} .labels button", "Hub 1")
    assert len(painted(page, colours["Hub 2"])) == 0 and len(painted(page, FADED)) > len(
        painted(page, colours["Hub 1"])
    )

    page.set(f"{LEFT} [name=map]", "Cell states")
    page.set(f"{LEFT} [name=layer]", "Tumour")
    assert len(painted(page, FADED)) > 8000 < len(painted(page, FADED, RIGHT))
    shares, is_right = view.matrix("proportions")["Tumour"], view.column("section") == "right"
    mean = shares[is_right & (view.column("hub") == "Hub 1")].mean()
    assert f"Mean in Hub 1, right (36 spots): {mean:.0%}" in page.texts(f"{LEFT} .legend p")
    page.set("[name=outline]", "Hub")
    line = painted(page, colours["Hub 1"])
    assert [*line.min(axis=0), *line.max(axis=0)] == pytest.approx([*spot(2.5, 2.5), *spot(8.5, 8.5)], abs=3)
    assert np.abs(line - spot(5.5, 5.5)).max(axis=1).min() > np.ptp(line[:, 0]) / 2 - 6

    mean = shares[is_right & (view.column("pathology") == "cancer")].mean()
    assert page.texts(".composition tbody tr")[1].startswith(f"cancer72{mean:.0%}")
    page.click(".gallery button[title='=1+1']")
    assert page.texts(f"{RIGHT} [name=layer] :checked") == ["=1+1 (absent)"]


def test_a_lasso_gives_its_composition_and_saves_in_the_frame_of_the_geojson_export(page, view, colours, lab, tmp_path):
    spot = show_hubs(page, colours)
    page.click("[name=lasso]")
    # Round the island, with a loop at one corner and an overshoot at the end.
    path = [(2.5, 2.5), (8.8, 2.5), (8.8, 2.2), (8.5, 2.2), (8.5, 8.5), (2.5, 8.5), (2.5, 2.3), (3.5, 2.3)]
    page.gesture([spot(*corner) for corner in path])
    inside = (view.column("section") == "right") & (view.column("hub") == "Hub 1")
    assert page.texts(".drawn td")[:3] == ["36", "", f"{view.matrix('proportions')['Tumour'][inside].mean():.0%}"]
    assert page.texts(f"{RIGHT} .legend p")[0] == "Share of spots in Region 1 (36 spots)"
    page.set(".drawn input", MARKUP)
    saved = page.saved("[name=geojson]")
    (feature,) = json.loads(saved.read_text())["features"]
    imported = lab.import_regions(lab.upload(view.dataset), regions=saved)["annotation"]
    assert list(imported == MARKUP) == list(inside)
    assert feature["properties"] == {
        "objectType": "annotation",
        "name": MARKUP,
        "classification": {"name": MARKUP},
        "section": "right",
    }
    export(view, tmp_path, "geojson", label="hub")
    exported = json.loads((tmp_path / "right.geojson").read_text())["features"][0]
    drawn, island = (shapely.geometry.shape(each["geometry"]) for each in (feature, exported))
    assert drawn.is_valid and (drawn & island).area / (drawn | island).area > 0.95


def saved_regions(page):
    return {
        each["properties"]["name"]: shapely.geometry.shape(each["geometry"])
        for each in json.loads(page.saved("[name=geojson]").read_text())["features"]
    }


def test_a_lasso_keeps_all_that_it_shades(page, view, colours, lab):
    spot = show_hubs(page, colours)
    page.click("[name=lasso]")
    # By the spots that each holds: one that is open and ends far from its start, a figure of eight, and a ring.
    outside, inside = [(1.5, 1.5), (9.5, 1.5), (9.5, 9.5), (1.5, 9.5)], [(3.5, 3.5), (3.5, 7.5), (7.5, 7.5), (7.5, 3.5)]
    strokes = {
        32: [*((0.5, y + 0.5) for y in range(7)), (4.5, 6.5), (4.5, 2.5), (8.5, 2.5), (8.5, 0.5)],
        16 + 9: [(0.5, 0.5), (4.5, 0.5), (4.5, 7.5), (7.5, 7.5), (7.5, 4.5), (0.5, 4.5)],
        64 - 16: [*outside, (1.5, 1.2), *inside, (3.2, 3.5)],
    }
    for count, stroke in strokes.items():
        page.gesture([spot(*corner) for corner in stroke])
        assert page.texts(".drawn td:nth-child(2)") == [str(count)]
        (shape,) = saved_regions(page).values()
        assert shape.is_valid
        saved = next(page.downloads.iterdir())
        assert (
            lab.import_regions(lab.upload(view.dataset), regions=saved)["annotation"]
            .astype(str)
            .str.startswith("Region")
        ).sum() == count
        page.click("[name=undo]")


def test_any_scribble_gives_valid_polygons_of_just_what_a_canvas_fills(page):
    rng = np.random.default_rng(0)
    probes = rng.uniform(0, 400, (300, 2))
    for _ in range(25):
        # On a coarse grid, so that the path often runs along itself and through its own corners.
        path = 50 * rng.integers(0, 9, (rng.integers(3, 25), 2))
        polygons, filled = page.run(
            """const [path, probes] = arguments, context = document.createElement("canvas").getContext("2d");
            for (const point of path) context.lineTo(...point);
            return [polygonsOf(path, 1), probes.map((point) => context.isPointInPath(...point))]""",
            path.tolist(),
            probes.tolist(),
        )
        shape = shapely.MultiPolygon([(rings[0], rings[1:]) for rings in polygons])
        is_clear = shapely.distance(shapely.LineString([*path, path[0]]), shapely.points(probes)) > 1
        assert shape.is_valid and (shapely.contains_xy(shape, *probes.T) == filled)[is_clear].all()


def test_regions_are_named_removed_and_restored_from_a_bar_that_stays_in_sight(page, colours):
    def names():
        return [text.partition("right")[0] for text in page.texts("tr.drawn th")]

    spot = show_hubs(page, colours)
    page.click("[name=lasso]")
    for left in (0.5, 3.5, 6.5):
        page.gesture([spot(left + x, 2.5 + y) for x, y in [(0, 0), (2, 0), (2, 2), (0, 2)]])
    for control in (".drawn input", ".remove", "[name=undo]", "[name=geojson]", ".stage"):
        _, top, _, height = page.box(control)
        assert 0 <= top < top + height <= LAPTOP[1]

    page.click(".drawn input")
    page.type("Duct")
    assert names() == ["Duct", "Region 2", "Region 3"]
    page.type("\ue003" * 4)  # backspace
    assert list(saved_regions(page)) == names() == ["Region 1", "Region 2", "Region 3"]
    page.click(".drawn input")
    page.type("Fat")

    left, top, width, height = page.box(".remove")
    page.gesture([(left + width / 2, top + height / 2)], clicks=2)
    assert names() == ["Region 2", "Region 3"]
    page.click("[name=undo]")
    assert names() == ["Fat", "Region 2", "Region 3"]
    page.type("zzz", control=True)
    assert names() == ["Region 1", "Region 2"]
    page.click("[name=redo]")
    assert list(saved_regions(page)) == ["Region 1", "Region 2", "Region 3"]
    page.reveal(page.one(".composition tbody tr:last-child"))
    assert page.box("[name=undo]")[1] >= 0


@pytest.mark.parametrize("has_image", [True, False])
def test_a_spot_and_its_ring_have_its_true_size(browser, tmp_path, has_image):
    dataset = grid_dataset(["only"], with_images=has_image)
    pathology = np.where((dataset.positions == 300).all(axis=1), "one", "others")
    sections = (replace(dataset.sections[0], spot_diameter=20.0),)
    dataset = replace(dataset, rows=dataset.rows.assign(pathology=pathology), sections=sections)
    view = stored_view(tmp_path, dataset=Output(dataset=dataset))
    write_report([view], tmp_path / "report.html", columns=["pathology"])
    with browser.opened(tmp_path / "report.html") as page:
        page.set(f"{LEFT} [name=map]", "From the data: pathology")
        page.reveal(page.one(".stage"))
        for _ in range(3):
            page.click("[name=in]")
        page.reveal(page.one(".stage"))
        spot = painted(page, Palette([view]).mapping(["one"])["one"])
        per_pixel = float(page.texts(".bar span")[0].removesuffix(" µm")) / page.box(".bar i")[2]
        assert (np.ptp(spot[:, 0]) + 1) * per_pixel == pytest.approx(40, rel=0.05) and page.all(".enlarged[hidden]")
        page.gesture([spot.min(axis=0), spot.mean(axis=0)], press=False)
        assert (page.box(".ring")[2] - 4) * per_pixel == pytest.approx(40, rel=0.02)
        for _ in range(6):
            page.click("[name=out]")
        assert page.all(".enlarged:not([hidden])")


def test_a_click_on_a_gene_or_a_share_maps_it_beside_the_states_in_the_same_section(page):
    def shown():
        return page.texts(".pane [name=layer] :checked, [name=section] :checked")

    page.set("[name=section]", "right")
    page.click("[name=both]")
    page.click(".gallery button[title=GENE0]")
    assert shown() == ["right", "Most abundant state", "GENE0"] and not page.all(".pane[hidden]")
    page.click(f"{LEFT} .labels button", "Mono/Macro")
    assert shown() == ["right", "Most abundant state", "Mono/Macro (doubtful)"] and not page.all(".chip")
    assert page.texts(f"{LEFT} .labels .shown small")[0] == page.texts(f"{RIGHT} .legend p")[1].rpartition(" ")[2]


def test_keys_state_what_they_count_and_nested_zones_their_kin_under_a_poor_fit(browser, tmp_path):
    dataset = grid_dataset()
    x, y = dataset.positions.T
    is_right = dataset.rows["section"].to_numpy() == "right"
    drawn = np.where(is_right & (y < 325), np.where(x < 175, "duct", "fat"), None)
    zones = np.array(["zone_1", "zone_2", "zone_3"])[(x > 225).astype(int) + (x > 425)]
    levels = {
        "zone_level_2": np.where(x < 425, "group_1", zones),
        "zone_level_3": zones,
        "zone_level_4": np.where(x > 425, np.where(y < 325, "zone_3.1", "zone_3.2"), zones),
    }
    rows = [
        (2, "group_1", None, 0.9),
        (2, "zone_3", None, 0.9),
        (3, "zone_1", "group_1", 0.9),
        (3, "zone_2", "group_1", 0.9),
    ]
    rows += [(3, "zone_3", "zone_3", 0.9), (4, "zone_1", "zone_1", 0.9), (4, "zone_2", "zone_2", 0.9)]
    rows += [(4, "zone_3.1", "zone_3", 0.7), (4, "zone_3.2", "zone_3", 0.2)]
    table = pd.DataFrame(
        [(f"zone_level_{size}", *rest) for size, *rest in rows], columns=["level", "label", "within", "stability"]
    )
    zoned = Output(
        columns=pd.DataFrame({"zone": zones, **levels}, dtype="category"),
        tables={"zone_levels": table, "zone_fit": whole_caution("fit", "poor", "it explains little")},
        charts=(Chart("map", "Zones", "zone"), Chart("map", "Finer zones", "zone_level_4")),
    )
    data = Output(dataset=replace(dataset, rows=dataset.rows.assign(drawn=drawn)))
    write_report([stored_view(tmp_path, dataset=data, find_zones=zoned)], tmp_path / "report.html")
    with browser.opened(tmp_path / "report.html") as page:
        assert page.texts(".verdict > :first-child dt") == ["Poor fit"] and "passed" not in page.texts(".verdict")[0]
        assert page.texts(".verdict dt")[1:] == ["Unstable zone levels"]
        assert page.texts(".status .caution") == ["Poor fit: it explains little."]
        assert page.texts(f"{RIGHT} .legend p") == [
            "No labels in left/1.",
            "Share of spots in all sections (the 72 of 288 spots with a label)",
        ]
        assert page.texts(f"{RIGHT} .labels button") == ["duct25%", "fat75%"]
        assert page.texts(".composition tbody th")[1:] == ["duct", "fat", "No label"]
        names = ["Zones", "Zone level 2", "Zone level 3", "Zone level 4"]
        assert page.texts(f"{LEFT} [name=map] option")[:4] == names and not page.all("h3", "Finer")
        page.set(f"{LEFT} [name=map]", "Zone level 2")
        assert page.texts(f"{LEFT} .labels button")[0] == "group_1 zone_1 + zone_267%"
        page.set(f"{LEFT} [name=map]", "Zone level 4")
        assert page.texts(f"{LEFT} .labels button")[2:] == ["zone_3.1 in zone_317%", "zone_3.2 in zone_3unstable17%"]


def test_the_methods_are_copied_as_plain_text(page):
    page.click(".copy")
    page.one(".copy", "Copied")
    page.click("summary", "Many genes")
    page.click("details[open] input[type=search]")
    page.type("v", control=True)
    assert page.run("return document.activeElement.value").split() == page.texts(".methods")[0].split()


def test_maps_and_charts_save_with_their_keys_and_scale_bars(page, colours):
    show_hubs(page, colours)
    figure = Image.open(page.saved(f"{LEFT} [name=png]"))
    spots = where(figure, colours["Hub 1"])
    in_map = spots[spots[:, 1] < 0.85 * figure.height]
    assert figure.width > 1800 and 0 < len(spots) - len(in_map) < 1500
    svg = ElementTree.parse(page.saved(f"{LEFT} [name=svg]"))
    title, length, *key = [text.text for text in svg.iterfind(".//{*}text")]
    assert (title, key) == ("Hub, right", ["Hub 1", "Hub 2"])
    per_pixel = float(length.removesuffix(" µm")) / (3 * float(svg.find(".//*[@class='scale-bar']").get("width")))
    assert np.ptp(in_map[:, 0]) * per_pixel == pytest.approx(580, rel=0.02)

    chart = ElementTree.parse(page.saved("figure:has([aria-label=Stacked]) [name=svg]"))
    assert {"Stacked", "Hub 1", "Mono/Macro"} < {text.text for text in chart.iterfind(".//{*}text")}
    gallery = ElementTree.parse(page.saved("figure.wide [name=svg]"))
    assert {"a", "b", "c"} < {text.text for text in gallery.iterfind(".//{*}text")}
    assert len(gallery.findall(".//{*}image")) == len(gallery.findall(".//*[@class='scale-bar']")) == 3


def test_tables_find_whole_names_in_every_row_and_sort_by_value(page):
    page.click("summary", "Many genes")
    table = "details[open]:has(.more:not([hidden])) .table"
    page.run("arguments[0].id = 'genes'", page.one(table))
    page.set("#genes input", "hub 1")
    assert set(page.texts("#genes td:first-child")) == {"Hub 1"} and page.texts("#genes .count") == ["60 rows."]
    page.set("#genes input", "Hub 17, gene5")
    assert page.texts("#genes td") == ["Hub 17", "GENE5", "5.76e−05"]
    page.set("#genes input", "ENE59")
    page.click("#genes th", "FDR")
    page.click("#genes th", "FDR")
    assert page.texts("#genes td:first-child") == [f"Hub {hub}" for hub in range(17, 0, -1)]
    page.set("#genes input", "GENE7")
    page.click("#genes .link", "GENE7")
    assert page.texts(".pane [name=layer] :checked") == ["Most abundant state", "GENE7"]


def test_a_tablet_keeps_its_contents_and_scrolls_past_the_maps_and_a_phone_fits(browser, report, colours):
    with browser.opened(report, TABLET) as page:
        spot = show_hubs(page, colours)
        assert page.box("nav")[1] == 0 < page.box("nav a:last-child")[2]
        (_, scale_top, _, _), (_, map_top, _, map_height) = page.box(".bar"), page.box(".stage")
        scale, save = (shapely.box(*box[:2], *box[:2] + box[2:]) for box in map(page.box, (".bar", ".pane .save")))
        assert scale_top >= map_top + map_height and not scale.intersects(save)
        page.gesture([spot(4, 3)], kind="touch")
        assert "HubHub 1" in page.texts("#tip div")
        before = np.ptp(painted(page, colours["Hub 1"])[:, 1])
        page.gesture(
            *(np.linspace(spot(5.5, 5.5 + side), spot(5.5, 5.5 + 1.5 * side), 4) for side in (-3, 3)), kind="touch"
        )
        assert page.all("#tip[hidden]")
        assert np.ptp(painted(page, colours["Hub 1"])[:, 1]) == pytest.approx(1.5 * before, rel=0.05)
        # Firefox's driver sends touches to the page alone, so only Chromium can show the scrolling itself.
        assert page.run("return getComputedStyle(document.querySelector('.stage canvas')).touchAction") == "pan-y"
        if page.browser.name == "chrome":
            top = page.box(".stage")[1]
            page.gesture(np.linspace(spot(5, 10), spot(5, 1), 8), kind="touch")
            page.wait(lambda: page.box(".stage")[1] < top - 100)
        assert page.run("return document.documentElement.scrollWidth") <= TABLET[0]
    with browser.opened(report, PHONE) as page:
        assert page.run("return document.documentElement.scrollWidth") <= PHONE[0]


def test_spots_lie_on_their_own_part_of_the_image_beside_data_with_no_positions(browser, tmp_path):
    dataset = grid_dataset(["only"])
    pixels = np.full((400, 500, 3), 255, np.uint8)
    pixels[15:35, 15:35] = channels("#8000ff")
    dataset = replace(dataset, sections=(replace(dataset.sections[0], image=TissueImage(pixels, 0.5)),))
    views = [
        stored_view(tmp_path / name, dataset=Output(dataset=data), deconvolve=fit_output(dataset))
        for name, data in (("cells", replace(dataset, positions=None)), ("tissue", dataset))
    ]
    write_report(views, tmp_path / "report.html")
    with browser.opened(tmp_path / "report.html") as page:
        assert len(page.all("article")) == 2 and len(page.all("article:last-child .viewer")) == len(page.all(".viewer"))
        page.run("document.querySelector('.viewer').scrollIntoView()")
        mark = np.median(painted(page, "#8000ff"), axis=0)
        page.click("[name=image]")
        assert np.median(painted(page, MISSING), axis=0) == pytest.approx(mark, abs=2)


def test_a_page_that_is_full_says_what_it_left_out(view, tmp_path, monkeypatch):
    monkeypatch.setattr(maps, "MOST_ROWS", 200)
    monkeypatch.setattr(maps, "MOST_LAYERS", 2)
    write_report([view], tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    assert "The maps show 200 of 432 rows" in text
    assert "Cell states: the page has room for 2 of 5 maps." in text
