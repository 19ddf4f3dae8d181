import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from littoral.exports import spreadsheet, write_csv
from littoral.exports.names import NOT_IN_FILE_NAMES, storable
from littoral.readers.tables import read_table


def written(folder, frame):
    write_csv(frame, folder / "table.csv")
    with (folder / "table.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(
    "text", ["Mono/Macro", "CD4+ T, naïve", 'a "b"\nc', "007", "1234567890123456789", "-12", "-3x12", "-1.5_-2", "-"]
)
def test_ids_and_names_are_exact(tmp_path, text):
    frame = pd.DataFrame({text: pd.Categorical([text])}, index=pd.Index([text], name="id"))
    assert written(tmp_path, frame) == [["id", text], [text, text]]


@pytest.mark.parametrize("text", ["=1+1", "+ve cells", "-2+3", "@SUM(A1)", " =A1", "\t1", "-1\n=A1"])
def test_text_that_would_run_is_guarded_everywhere_and_reported(tmp_path, caplog, text):
    frame = pd.DataFrame({text: [text]}, index=pd.Index([text], name="id"))
    assert written(tmp_path, frame) == [["id", f"'{text}"], [f"'{text}"] * 2]
    assert "apostrophe" in caplog.text


def test_numbers_and_gaps_read_back_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(spreadsheet, "BLOCK_VALUES", 8)
    frame = pd.DataFrame({"a": [-0.1, np.nan, 1e-300], "b": [-1, 2**62, 3], "c": ["x", np.nan, "y"], "d": [True] * 3})
    write_csv(frame, tmp_path / "table.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "table.csv"), frame)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.text(' \t\r\n",;=+-@1é/'), min_size=1))
def test_any_text_keeps_its_row_and_at_most_gains_an_apostrophe(tmp_path_factory, texts):
    cells = [cell for (cell,) in written(tmp_path_factory.getbasetemp(), pd.DataFrame({"name": texts}))[1:]]
    assert [cell.removeprefix("'") for cell in cells] == texts
    assert not any(cell.lstrip().startswith(("=", "@")) for cell in cells)


def test_keys_stay_distinct_and_fit_names_keep_their_own():
    assert storable(["a/b", "a_b", "A_B", "..", "_index"]) == ["a_b__", "a_b", "A_B_", "_", "_index_"]
    assert storable(["../up"], NOT_IN_FILE_NAMES) == ["_up"]


def test_ids_that_start_with_a_sign_join_and_formulas_among_them_stay_inert(tmp_path):
    ids, formulas = ["-AAAC-1", "-Xk3_a.7", "+12:b"], ["-SUM(A1)", "-2+3+cmd|' /C calc'!A0", "-A1&B1", "=A1", "@x"]
    frame = pd.DataFrame({"label": "-ve"}, index=pd.Index(ids + formulas, name="id"))
    assert written(tmp_path, frame)[1:] == [[each, "'-ve"] for each in (*ids, *(f"'{each}" for each in formulas))]
    assert list(read_table(tmp_path / "table.csv")["id"]) == ids + formulas
