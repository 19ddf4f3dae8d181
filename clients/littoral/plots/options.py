"""What a user can ask of a figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from littoral.errors import BadInputError

SHAPES = ("dots", "cells", "tiles")


def _option(text: str, default: object = None) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True)
class PlotOptions:
    section: str | Sequence[str] | None = _option("Draw only these sections, in this order.")
    embedding: str | None = _option("Draw on an embedding, such as umap, instead of the tissue.")
    by: str | None = _option("Summarise by a labelling instead of drawing a map.")
    kind: str | None = _option("Another kind of chart: dots, heatmap, stacked, violins, points, sankey, chord, …")
    crop: str | Sequence[float] | None = _option(
        "LEFT,TOP,RIGHT,BOTTOM in the data's own coordinates, or a label to zoom in on."
    )
    highlight: str | Sequence[str] | None = _option("Fade all but these labels, each as LABEL or COLUMN=LABEL.")
    outline: str | None = _option("Draw a labelling's borders over the map, or those of one label.")
    palette: str | Sequence[str] | Mapping[str, str] | None = _option(
        "A matplotlib colour map's name, a list of colours, or a colour for each label as LABEL=COLOUR."
    )
    limits: Sequence[float] | None = _option("The ends of the colour scale, as LOW,HIGH. Shares run from 0 to 1.")
    opacity: float | None = _option("Of the spots or cells, from 0 to 1.")
    size: float | None = _option("Multiplies the dots' diameter.")
    shape: str | None = _option("dots, cells (their outlines) or tiles (Voronoi). Default: cells, where there are any.")
    image: bool = _option("Draw the tissue image.", True)
    normalise: bool = _option("Draw genes as log-normalised counts, not as the counts themselves.", True)
    corrected: bool = _option("Draw genes from counts corrected for spill-over, not from raw ones.", False)
    stains: str | None = _option("The image under the cells, or its channels as A,B. Default: the first stored one.")
    molecules: str | Sequence[str] | None = _option("Draw these genes' molecules over the map.")
    cautions: bool = _option("Mark absent, doubtful and poor states, labels and sections.", True)
    title: str | None = _option("Replaces the title. An empty one removes it.")
    letters: bool = _option("Letter the panels of a figure that has several.", True)
    width: float | None = _option("The width of a figure of maps, in mm. Default: 180, or 120 for one map.")
    columns: int | None = _option("Maps in a row.")

    def __post_init__(self) -> None:
        allowed = {
            "opacity is from 0 to 1": self.opacity is None or 0 <= self.opacity <= 1,
            "size is above 0, and at most 100": self.size is None or 0 < self.size <= 100,
            "width is from 40 to 1,000 mm": self.width is None or 40 <= self.width <= 1000,
            "columns is at least 1": self.columns is None or self.columns >= 1,
            f"shape is one of {', '.join(SHAPES)}": self.shape in (None, *SHAPES),
            "limits are two numbers, the lower first": self.limits is None
            or (not isinstance(self.limits, str) and len(self.limits) == 2 and self.limits[0] < self.limits[1]),
            "crop is a label, or left, top, right and bottom, with left < right and top < bottom": self.crop is None
            or isinstance(self.crop, str)
            or (len(self.crop) == 4 and self.crop[0] < self.crop[2] and self.crop[1] < self.crop[3]),
        }
        if broken := [rule for rule, holds in allowed.items() if not holds]:
            raise BadInputError("BAD_OPTION", f"A figure's {broken[0]}.")

    def allow_only(self, names: Sequence[str], figure: str) -> None:
        """Refuse options that do not apply, instead of silently ignoring them."""
        given = [each.name for each in fields(self) if getattr(self, each.name) is not each.default]
        if others := [name for name in given if name not in names]:
            raise BadInputError("BAD_OPTION", f"{figure} takes no {others[0]}. It takes: {', '.join(names)}.")


def listed(names: str | Sequence[str] | None) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else [str(name) for name in names]
