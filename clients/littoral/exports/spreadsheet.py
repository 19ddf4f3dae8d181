"""CSV that programs read back exactly, and that a spreadsheet never runs."""

import logging
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

log = logging.getLogger(__name__)

FORMULA = r"^(\s*[=+@-]|[\t\r])"
# A lone sign, a signed number and a grid position such as -3x12 compute nothing, and ids do look like this.
NUMBER = r"[+-]?[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?"
HARMLESS = rf"^([+-]|{NUMBER}([x_]{NUMBER})*)$"
# An id must join. Without brackets, bars, quotes or spaces it can call nothing and reach no other file.
HARMLESS_ID = rf"{HARMLESS}|^[+-][\w.:#-]*$"
ID_COLUMNS = ("id", "id_", "original_id", "cell_id", "Barcode")
# Without quotes, a label such as NA would be read as missing.
NEEDS_QUOTES = r'[",;\t\r\n]|^(?i:#?n/?a|nan|null|<na>|\\n)$'
BLOCK_VALUES = 1 << 21


def write_csv(frame: pd.DataFrame, path: str | Path) -> None:
    """A named index becomes the first column.

    Text is written as it is, unless a spreadsheet would run it: such text alone gains a leading apostrophe.
    """
    columns = [(name, frame.iloc[:, at]) for at, name in enumerate(frame.columns)]
    columns[:0] = [(name, frame.index.get_level_values(name)) for name in frame.index.names if name is not None]
    guarded: list[str] = []
    step = max(1, BLOCK_VALUES // max(1, len(columns)))
    with Path(path).open("wb") as file:
        header = _text_fields(pa.array([str(name) for name, _ in columns], pa.string()), guarded, HARMLESS)
        file.write(",".join(header.to_pylist()).encode() + b"\n")
        for start in range(0, len(frame) if columns else 0, step):
            fields = [
                _fields(
                    pd.Series(values.array[start : start + step]),
                    guarded,
                    HARMLESS_ID if name in ID_COLUMNS else HARMLESS,
                )
                for name, values in columns
            ]
            lines = pc.binary_join_element_wise(*fields, ",")
            # A blank line would be skipped, and its row lost.
            lines = pc.if_else(pc.equal(lines, ""), '""', lines)
            file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer())
            file.write(b"\n")
    if guarded:
        log.warning(
            "In %s, text such as %r has a leading apostrophe, so that no spreadsheet runs it. "
            "The h5ad and Parquet exports hold it unchanged.",
            Path(path).name,
            guarded[0],
        )


def _fields(values: pd.Series, guarded: list[str], harmless: str) -> pa.Array:
    if values.dtype.kind in "iuf":
        return pc.fill_null(pc.cast(pa.array(values), pa.string()), "")
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, labels = pd.factorize(values, use_na_sentinel=False)
        return _fields(pd.Series(labels.astype("string")), guarded, harmless).take(codes)
    text = pa.array(values.astype("string").to_numpy(dtype=object, na_value=""), pa.string())
    return _text_fields(text, guarded, harmless)


def _text_fields(text: pa.Array, guarded: list[str], harmless: str) -> pa.Array:
    runs = pc.and_not(pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, harmless))
    if runs.true_count:
        guarded.append(text.filter(runs)[0].as_py())
        text = pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)
    needs_quotes = pc.match_substring_regex(text, NEEDS_QUOTES)
    if needs_quotes.true_count:
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(needs_quotes, quoted, text)
    return text
