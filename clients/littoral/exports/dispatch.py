"""Write a result in any format."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from littoral.errors import BadInputError
from littoral.exports.annotated import write_h5ad, write_zarr
from littoral.exports.formats import choose_format
from littoral.exports.ownership import published
from littoral.exports.r_list import write_rds
from littoral.exports.spatial_data import write_spatialdata
from littoral.exports.spreadsheet import write_csv
from littoral.exports.tables import write_parquet, write_tables
from littoral.exports.viewers import write_geojson, write_loupe, write_xenium_explorer
from littoral.store.view import View

WRITERS: dict[str, Callable[[View, Path], None]] = {
    "h5ad": write_h5ad,
    "zarr": write_zarr,
    "spatialdata": write_spatialdata,
    "rds": write_rds,
    "csv": partial(write_tables, suffix=".csv", write=write_csv),
    "parquet": partial(write_tables, suffix=".parquet", write=write_parquet),
}
VIEWERS = {"loupe": write_loupe, "xenium_explorer": write_xenium_explorer, "geojson": write_geojson}


def export(
    view: View, path: str | Path, format: str | None = None, inputs: Collection[Path] = (), label: str | None = None
) -> None:
    """Nothing appears at `path` unless all of it was written. The format defaults to the path's suffix."""
    format = choose_format(Path(path), format)
    if label and format not in VIEWERS:
        raise BadInputError("BAD_OPTION", f"{format} holds every labelling. label is for {', '.join(VIEWERS)}.")
    write = partial(VIEWERS[format], label=label) if format in VIEWERS else WRITERS[format]
    with published(path, format, inputs) as draft:
        write(view, draft)
