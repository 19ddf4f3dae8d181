"""A SpatialData store: one table, and each section's shapes and image in a coordinate system of its own."""

import io
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from PIL import Image as Pillow

from littoral.errors import BadInputError
from littoral.exports.annotated import annotations
from littoral.exports.names import NOT_IN_FILE_NAMES, storable
from littoral.plots.tissue import row_diameter
from littoral.store.view import View

REGION, INSTANCE = "spatialdata_region", "spatialdata_instance"


def write_spatialdata(view: View, path: Path) -> None:
    try:
        from spatialdata import SpatialData
        from spatialdata.models import Image2DModel, ShapesModel, TableModel
        from spatialdata.transformations import Affine, Identity, Scale
    except ImportError as error:
        raise BadInputError(
            "MISSING_EXTRA", "This format needs SpatialData. Run: pip install 'littoral[spatialdata]'"
        ) from error

    names = storable((section.name for section in view.dataset.sections), NOT_IN_FILE_NAMES)
    regions = [f"{name}_shapes" for name in names]
    is_placed = np.isfinite(view.positions).all(axis=1)
    images, shapes = {}, {}
    for at, (name, section) in enumerate(zip(names, view.dataset.sections, strict=True)):
        rows = np.flatnonzero((view.section_codes == at) & is_placed)
        positions = view.positions[rows].astype(float)
        if len(rows):
            radius = row_diameter(section, positions) / 2
            shapes[regions[at]] = ShapesModel.parse(
                positions, geometry=0, radius=radius, index=rows, transformations={name: Identity()}
            )
        if section.image:
            images[f"{name}_image"] = Image2DModel.parse(
                np.moveaxis(np.asarray(section.image.pixels), 2, 0),
                dims=("c", "y", "x"),
                c_coords=["r", "g", "b"],
                transformations={name: Scale([1 / section.image.scale] * 2, axes=("x", "y"))},
            )
        for stain, own in zip(
            section.stains, storable((each.name for each in section.stains), NOT_IN_FILE_NAMES), strict=True
        ):
            picture = Pillow.open(io.BytesIO(np.asarray(stain.jpeg).tobytes()))
            wide, tall = np.subtract(stain.box[2:], stain.box[:2]) / picture.size
            frame = Affine([[wide, 0, stain.box[0]], [0, tall, stain.box[1]], [0, 0, 1]], ("x", "y"), ("x", "y"))
            images[f"{name}_{own}"] = Image2DModel.parse(
                np.moveaxis(np.asarray(picture), 2, 0),
                dims=("c", "y", "x"),
                c_coords=["r", "g", "b"],
                transformations={name: frame},
            )

    table = annotations(view, NOT_IN_FILE_NAMES)
    table.X = view.dataset.counts[:]
    table.uns.pop("spatial", None)
    table.obs[REGION] = pd.Categorical.from_codes(view.section_codes, regions).remove_unused_categories()
    table.obs[INSTANCE] = np.arange(table.n_obs)
    table = TableModel.parse(table, list(table.obs[REGION].cat.categories), REGION, INSTANCE)
    with ad.settings.override(allow_write_nullable_strings=True, auto_shard_zarr_v3=False):
        SpatialData(images=images, shapes=shapes, tables={"table": table}).write(path)
