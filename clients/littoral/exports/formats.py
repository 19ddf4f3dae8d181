"""The export formats, and which one a path asks for."""

from pathlib import Path

from littoral.errors import BadInputError

FORMATS = {
    "h5ad": "one AnnData file, for scanpy and squidpy",
    "zarr": "the same as an AnnData Zarr store",
    "spatialdata": "a SpatialData store",
    "rds": "plain lists for R, and from there for Seurat",
    "csv": "one table of spots or cells, or a folder with every table",
    "parquet": "the same in Parquet",
    "loupe": "categories for Loupe Browser",
    "xenium_explorer": "cell groups for Xenium Explorer",
    "geojson": "outlines of zones, hubs, regions or structures, for QuPath",
}


def choose_format(path: Path, format: str | None) -> str:
    chosen = format or path.suffix.lower().removeprefix(".")
    if chosen not in FORMATS:
        cause = f"There is no format named {format!r}" if format else f"The name {path.name} does not give a format"
        raise BadInputError("UNKNOWN_FORMAT", f"{cause}. Choose one of: {', '.join(FORMATS)}.")
    return chosen
