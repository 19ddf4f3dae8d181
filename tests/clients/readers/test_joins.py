"""A table's rows reach the cells that they describe, or the table is refused."""

import numpy as np
import pandas as pd
import pytest

from littoral.curation.attaching import attached_columns, drawn_labels
from littoral.curation.matching import Matcher
from littoral.errors import BadInputError
from littoral.exports import write_csv
from littoral.readers import read_dataset
from littoral.readers.annotations import read_annotations
from tests.clients.readers.test_annotations import box, counts, feature, saved, small_section, tissue  # noqa: F401

NUMBERS = np.arange(1, 101)
NUMBERED = tissue(ids=list(map(str, NUMBERS)))
SHUFFLED = np.random.default_rng(0).permutation(NUMBERS)
PATIENTS = {"patient": pd.Series(np.repeat([1, 2, 3, 4], 25))}


@pytest.fixture
def joined(tmp_path):
    def join(table, data=NUMBERED, groups=None, name="own", former=(), **options):
        table.to_csv(tmp_path / f"{name}.csv", index=not isinstance(table.index, pd.RangeIndex))
        matcher = Matcher(data, groups or {}, former)
        return attached_columns(matcher, read_annotations(tmp_path / f"{name}.csv"), **options)[0]

    return join


def labelled(ids, heading, index=None):
    return pd.DataFrame({heading: ids, "label": [f"of {each}" for each in ids]}, index)


@pytest.mark.parametrize("heading", ["cell_name", "Object ID", "CellLabel", "id", "name", "cell"])
@pytest.mark.parametrize("rows", [100, 30])
@pytest.mark.parametrize("index", [NUMBERS, NUMBERS - 1, NUMBERS[::-1]], ids=["R", "pandas", "sorted"])
def test_row_numbers_give_way_to_a_column_of_ids(joined, heading, rows, index):
    found = joined(labelled(SHUFFLED[:rows], heading, index[:rows]))["label"].dropna()
    assert list(found) == [f"of {at + 1}" for at in found.index] and len(found) == rows


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (labelled(SHUFFLED, "rank", NUMBERS), "'index=id' or 'rank=id'"),
        (labelled(SHUFFLED, "cell_id").assign(spot_id=NUMBERS), "'cell_id=id' or 'spot_id=id'"),
        (labelled(SHUFFLED, "parent_id").assign(cell_id=NUMBERS), "'cell_id=id' or 'parent_id=id'"),
        (pd.DataFrame({"label": "a"}, NUMBERS - 1), "may as well count its rows"),
        (pd.DataFrame({"label": "a"}, NUMBERS[:40]), "may as well count its rows"),
        (labelled([f"AC{at}" for at in NUMBERS], "barcode", NUMBERS), "may as well count its rows"),
        (labelled([11, 12, 20], "donor"), "'donor=id'"),
        (labelled([1, 2, 3], "id"), "'id=id'"),
        (labelled([1, 2, 3, 4], "patient"), "No column"),
    ],
)
def test_numbers_that_may_be_something_else_are_refused(joined, table, message):
    with pytest.raises(BadInputError, match=message):
        joined(table)


def test_row_numbers_that_are_the_ids_in_order_are_ids(joined):
    assert list(joined(pd.DataFrame({"cluster": SHUFFLED % 5}, NUMBERS))["cluster"]) == list(SHUFFLED % 5)


def test_a_column_of_ids_that_the_data_also_has_beats_row_numbers(joined):
    names = pd.Series([f"AC{at}" for at in NUMBERS])
    found = joined(labelled(list(names[::-1]), "cell_id", NUMBERS), groups={"cell_id": names})
    assert list(found["label"]) == list("of " + names)


def test_a_key_is_obeyed(joined):
    table = labelled(SHUFFLED, "rank", NUMBERS)
    assert list(joined(table, key="rank")["label"]) == [f"of {each}" for each in NUMBERS]
    for key in ("index", "index=id", "Unnamed: 0"):
        assert list(joined(table, key=key)["rank"]) == list(SHUFFLED)
    expected = [f"of {each}" for each in PATIENTS["patient"]]
    for heading, key in (("patient", ""), ("patient", "Patient"), ("donor", "donor=patient")):
        assert list(joined(labelled([4, 2, 3, 1], heading, NUMBERS[:4]), groups=PATIENTS, key=key)["label"]) == expected
    with pytest.raises(BadInputError, match="'donor=patient' or 'donor=id'"):
        joined(labelled([4, 2, 3, 1], "donor"), groups=PATIENTS, key="donor")
    with pytest.raises(BadInputError, match="no column named patient"):
        joined(labelled([4, 2, 3, 1], "patient"), key="patient")
    with pytest.raises(BadInputError, match="no column named donor"):
        joined(table, key="donor")
    cohort = tissue("1", "2", ids=list(map(str, NUMBERS)))
    assert list(joined(labelled([2, 1], "sample"), cohort, key="sample")["label"][[0, 100]]) == ["of 1", "of 2"]


def test_a_numbering_that_repeats_between_sections_needs_its_section(joined):
    cohort, numbering = tissue("A1", "B1"), {"number": pd.Series(np.tile(NUMBERS, 2))}
    with pytest.raises(BadInputError, match="which section"):
        joined(labelled([7], "number"), cohort, numbering, key="number")
    assert list(joined(labelled([7], "number"), cohort, numbering, "B1", key="number").dropna().index) == [106]


@pytest.mark.parametrize(
    ("here", "other", "former"),
    [("151673", "151675", ()), ("BZ5", "BZ14", ()), ("A1", "B2 labels", ()), ("upper", "lower", ("upper", "lower"))],
)
def test_a_file_of_another_section_is_refused(joined, saved, here, other, former):  # noqa: F811
    data, table = tissue(here), labelled(["AAAC1-1"], "barcode")
    outline = feature(box(0, 0, 50, 100), name="Left")
    for attempt in (
        lambda: joined(table, data, name=other, former=former),
        lambda: joined(table.assign(sample=other), data, former=former),
        lambda: counts(data, saved([outline], f"{other}.geojson"), former=former),
    ):
        with pytest.raises(BadInputError, match=other) as refusal:
            attempt()
        assert refusal.value.reason == "WHICH_SECTION"
    assert joined(table, data, name="labels v2", former=former)["label"].count() == 1
    if former:
        with pytest.raises(BadInputError, match="another section"):
            joined(table, data, name=other, former=former, section=here)
    else:
        assert joined(table, data, name=other, section=here)["label"].count() == 1


def test_a_file_goes_to_its_own_section_alone(joined, tmp_path):
    cohort = tissue("A1", "B1")
    everybody = {"patient": pd.Series(["P1"] * 200)}
    assert list(joined(labelled(["P1"], "patient"), cohort, everybody, "B1").dropna().index) == list(range(100, 200))
    assert list(joined(labelled(["A1_AAAC1-1", "B1_AAAC1-1"], "id"), cohort, name="A1").dropna().index) == [1]
    joined(labelled(["AAAC2-1"], "id"), cohort, name="B1")
    found = attached_columns(Matcher(cohort, {}), read_annotations(tmp_path), section="B1")[0]
    assert list(found.dropna().index) == [102]


def test_two_files_that_disagree_are_refused(saved):  # noqa: F811
    files = [saved(f"barcode,grade\nAAAC1-1,{grade}\n", f"{grade}.csv") for grade in ("low", "high")]
    with pytest.raises(BadInputError, match="low and high give 1 rows"):
        attached_columns(Matcher(tissue(), {}), read_annotations(files))


@pytest.mark.parametrize("order", [1, -1])
def test_of_overlapping_selections_the_smaller_wins(saved, order):  # noqa: F811
    cells = {"Tumour": range(10), "Focus": range(3)}
    names = list(cells)[::order]
    files = [saved("Cell ID\n" + "".join(f"AAAC{at}-1\n" for at in cells[name]), f"{name}.csv") for name in names]
    lines = "".join(f"AAAC{at}-1,{name}\n" for name in names for at in cells[name])
    for source in (files, saved(f"Cell ID,Selection\n{lines}", "both.csv")):
        assert counts(tissue(), source) == {"Tumour": 7, "Focus": 3}


@pytest.mark.parametrize("large_bytes", [0, 1 << 20])
def test_the_label_na_comes_back(saved, tmp_path, monkeypatch, large_bytes):  # noqa: F811
    monkeypatch.setattr("littoral.readers.annotations.LARGE_BYTES", large_bytes)
    data = tissue()
    labels = pd.Series(["NA", None, "null", "B"] * 25, data.rows.index.rename("id"), "category", "region")
    write_csv(labels.to_frame(), tmp_path / "own.csv")
    found = drawn_labels(data, read_annotations(tmp_path / "own.csv"))[0]
    assert list(found.astype(object).fillna("")) == ["NA", "", "null", "B"] * 25
    from_r = saved('"","region"\n"AAAC0-1","NA"\n"AAAC1-1",NA\n"AAAC2-1","B"\n', "r.csv")
    assert counts(data, from_r) == {"NA": 1, "B": 1}
    assert counts(data, saved([feature(box(0, 0, 50, 100), classification={"name": "NA"})])) == {"NA": 50}


def test_cells_written_at_the_origin_have_no_position():
    section = small_section()
    section.obsm["spatial"][:3] = 0
    assert list(np.isnan(read_dataset(section).positions).all(axis=1)) == [True] * 3 + [False] * 57
    section.obsm["spatial"][1:3] = [[5, 9], [9, 5]]
    assert np.isfinite(read_dataset(section).positions).all()
