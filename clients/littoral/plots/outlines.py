"""The outlines that an analysis stored for a labelling."""

from typing import Any

import numpy as np
import pandas as pd

from littoral.store.dataset import Array
from littoral.store.output import OUTLINES
from littoral.store.view import View


def stored_outlines(view: View, labelling: str) -> pd.DataFrame | None:
    return view.table(labelling + OUTLINES) if labelling + OUTLINES in view.table_names else None


def rings_of(vertices: pd.DataFrame, section: str) -> list[tuple[str, int, Array]]:
    """Each ring's label, polygon and points. The table's first column holds the labels."""
    own = vertices[vertices["section"] == section]
    starts = np.flatnonzero(np.diff(own["ring"].to_numpy(), prepend=-1))
    rings = np.split(own[["x", "y"]].to_numpy(float), starts)[1:]
    return list(zip(own.iloc[starts, 0].astype(str), own["polygon"].iloc[starts], rings, strict=True))


def shapes_of(vertices: pd.DataFrame, section: str) -> dict[str, Any]:
    """A shapely MultiPolygon for each label."""
    import shapely

    found: dict[str, dict[int, list[Array]]] = {}
    for label, polygon, ring in rings_of(vertices, section):
        found.setdefault(label, {}).setdefault(polygon, []).append(ring)
    return {label: shapely.MultiPolygon([(own[0], own[1:]) for own in each.values()]) for label, each in found.items()}
