"""A SpatialData store's images, and the maps between its elements' frames."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from littoral.readers.files import entries, optional, reading
from littoral.readers.slides.pictures import Picture, picture_of
from littoral.readers.slides.pyramids import Pyramid, zarr_pyramid
from littoral.store.dataset import Array


def attributes_of(element: Path) -> dict[str, Any]:
    import zarr

    stated: dict[str, Any] = zarr.open_group(element, mode="r", use_consolidated=False).attrs.asdict()
    return dict(stated | stated.get("ome", {}))


def frames_of(element: Path) -> dict[str, Array]:
    """For each of its coordinate systems, the 3 × 3 map to there from its own x and y."""
    with reading(element, "a SpatialData element"):
        stated = attributes_of(element)
        listed = (stated["multiscales"][0] if "multiscales" in stated else stated)["coordinateTransformations"]
        return {each["output"]["name"]: _matrix(each) for each in listed}


def _matrix(transform: Mapping[str, Any]) -> Array:
    """Axes go by name, since an affine map may list them in another order than it takes them."""
    kind, matrix = transform["type"], np.eye(3)
    if kind == "sequence":
        for part in transform["transformations"]:
            matrix = _matrix(part) @ matrix
    elif kind != "identity":
        taken, given = (
            [[axis["name"] for axis in transform[end]["axes"]].index(name) for name in "xy"]
            for end in ("input", "output")
        )
        values = np.array(transform[kind], float)
        if kind == "scale":
            matrix[[0, 1], [0, 1]] = values[taken]
        elif kind == "translation":
            matrix[:2, 2] = values[taken]
        else:
            matrix[:2] = values[given][:, [*taken, -1]]
    return matrix


def to_positions(element: Path, frames: Mapping[str, Array]) -> Array | None:
    """`frames` are the positions'. None if they share no coordinate system with the element."""
    own = frames_of(element)
    shared = next((system for system in frames if system in own), None)
    return None if shared is None else np.linalg.inv(frames[shared]) @ own[shared]


def store_pictures(store: Path, frames: Mapping[str, Array], notes: list[str]) -> list[Picture]:
    """Morphology first. CosMx's fields, which are named by number, make one picture."""
    parts: dict[str, list[tuple[Pyramid, Array]]] = {}
    for path in filter(Path.is_dir, entries(store / "images")):
        with optional(notes, f"the image {path.name}"), reading(path, "a SpatialData image"):
            if (frame := to_positions(path, frames)) is not None:
                parts.setdefault(re.sub(r"^\d+_image$", "fields", path.name), []).append((_pyramid(path), frame))
    if "morphology_focus" in parts:
        parts.pop("morphology_mip", None)  # the same stain again
    return [picture_of(name, parts[name]) for name in sorted(parts, key=lambda name: "morphology" not in name)]


def _pyramid(path: Path) -> Pyramid:
    import zarr

    stated = attributes_of(path)
    group = zarr.open_group(path, mode="r", use_consolidated=False)
    levels: list[Any] = [group[level["path"]] for level in stated["multiscales"][0]["datasets"]]
    names = [str(channel["label"]) for channel in stated.get("omero", {}).get("channels", [])]
    names = names if len(names) == levels[0].shape[0] else [str(at) for at in range(levels[0].shape[0])]
    is_colour = "".join(names[:3]).lower() == "rgb"
    if not is_colour and len(names) == 3 and levels[0].dtype == np.uint8:
        # Unnamed channels are an H&E's if the picture is mostly bright, and otherwise fluorescence.
        is_colour = bool(np.median(levels[-1][:, :: 1 + levels[-1].shape[1] // 16, :256]) > 127)
    return zarr_pyramid(levels, names, is_colour, path)
