"""Two questions about an input that the readers can answer without reading it."""

from contextlib import suppress
from pathlib import Path

from littoral.errors import BadInputError
from littoral.readers import ReadOptions, detect, sample_sheet
from littoral.readers.files import reading
from littoral.readers.options import FROM_IMAGE
from littoral.run_record import read_record


def holds_data(folder: Path) -> bool:
    """Whether it holds spots or cells, apart from a command's outputs. A folder made for a result never does."""
    if (record := read_record(folder)) and not record.beside_data:
        return False
    with suppress(BadInputError), reading(folder, "data"):
        return any(detect._samples_in(folder, ReadOptions(), tables=tables) for tables in (False, True))
    return False


def named_files(path: Path) -> list[Path]:
    """The files and folders that a sample sheet names. None for any other file, or for a sheet that is refused."""
    with suppress(BadInputError), reading(path, "a sample sheet"):
        if path.is_file() and sample_sheet.is_sample_sheet(path):
            sheet = sample_sheet._read_sheet(path)
            named = sheet.filter(sample_sheet.FILE_COLUMNS).to_numpy().flat
            return [Path(text) for text in named if text not in ("", FROM_IMAGE)]
    return []
