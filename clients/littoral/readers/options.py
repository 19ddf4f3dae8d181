"""What a user can say about an input. Nothing is needed where the files speak for themselves."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from littoral.errors import BadInputError

# What `assemble` does for every layout. A reader that obeys any other option takes it off with `without`, and
# `assemble` refuses what is left, so none is ever ignored.
ABOUT_POSITIONS = ("microns_per_unit", "spot_diameter", "image", "image_scale")
FOR_EVERY_LAYOUT = ("values", "section_column", "skip_images", *ABOUT_POSITIONS)
FROM_IMAGE = "image"  # as --nuclei
_CONTRADICTIONS = (
    *(("bin_size", "segmented"), ("bin_size", "molecules"), ("alignment", "image_scale")),
    *(("image", "skip_images"), ("stains", "skip_images")),
)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _option(text: str) -> Any:
    return field(default=None, metadata={"help": text})


@dataclass(frozen=True)
class ReadOptions:
    layer: str | None = _option(
        "AnnData, R: where the counts are: X, raw, or a layer's or SCE assay's name. Default: by the values."
    )
    assay: str | None = _option("Seurat: the assay to read. Default: the one with the genes' raw counts.")
    object: str | None = _option("R: the object to read, where an .rda file has several.")
    values: str | None = _option("What the matrix holds: counts or intensities. Default: by the values.")
    section_column: str | None = _option("The column that names each row's section, or none. Default: by the data.")
    coordinates: str | None = _option(
        "AnnData, R, tables: two columns as X,Y, or an obsm key or reduction. Default: the usual places."
    )
    metadata: str | None = _option("A table of cells: columns of numbers that are no genes, as A,B.")
    microns_per_unit: float | None = _option("Micrometres in one unit of the coordinates, if the files do not say.")
    spot_diameter: float | None = _option("A spot's diameter in the coordinates' unit, if the files do not say.")
    bin_size: float | None = _option(
        "Visium HD: the bin's side in µm (default 8). Stereo-seq: in beads (default 50). Xenium, MERSCOPE, CosMx: "
        "count the molecules in squares of this many µm."
    )
    segmented: bool | None = _option("Visium HD, Stereo-seq: read the segmented cells instead of bins.")
    raw: bool | None = _option("Space Ranger, Cell Ranger: read the raw matrix instead of the filtered one.")
    table: str | None = _option("SpatialData: the table to read, where the store has several.")
    image: str | None = _option("The section's H&E scan: JPEG, PNG or TIFF.")
    image_scale: float | None = _option(
        "The image's pixels in one unit of the coordinates. Default: from the files, or 1."
    )
    alignment: str | None = _option("Imaging platforms: the 3 × 3 matrix from --image's pixels to the instrument's.")
    stains: str | None = _option("Imaging platforms: the images or channels to keep, as A,B. Default: the first few.")
    skip_images: bool | None = _option("Read no images and no cell outlines.")
    nuclei: str | None = _option(
        "`image`, to find nuclei in the full-resolution image, or a file of them from QuPath or Space Ranger. They "
        "are counted in each spot. With --segmented or --molecules nuclei, they become the rows."
    )
    expansion: float | None = _option(
        "Visium HD's cells from --nuclei: how far they reach past them, in µm (default 4)."
    )
    molecules: str | None = _option("Imaging platforms: count the table of transcripts again, in cells or in nuclei.")
    min_quality: float | None = _option("Xenium: the least quality score of a molecule that counts (default 20).")

    def given(self) -> list[str]:
        values = ((option.name, getattr(self, option.name)) for option in fields(self))
        return [name for name, value in values if value is not False and value not in (None, "")]

    def without(self, *obeyed: str) -> Self:
        return replace(self, **dict.fromkeys(obeyed))

    def check(self) -> None:
        if self.values not in (None, "counts", "intensities"):
            raise BadInputError("BAD_OPTION", f"--values is {self.values!r}; it must be counts or intensities.")
        for name in ("microns_per_unit", "spot_diameter", "bin_size", "image_scale"):
            if (value := getattr(self, name)) is not None and not 0 < value < float("inf"):
                raise BadInputError("BAD_OPTION", f"{flag(name)} is {value}; it must be above zero.")
        for name in ("expansion", "min_quality"):
            if (value := getattr(self, name)) is not None and not 0 <= value <= 40:
                raise BadInputError("BAD_OPTION", f"{flag(name)} is {value}; it must be from 0 to 40.")
        if self.molecules not in (None, "cells", "nuclei"):
            raise BadInputError("BAD_OPTION", f"--molecules is {self.molecules!r}; it must be cells or nuclei.")
        for one, other in _CONTRADICTIONS:
            if {one, other} <= set(self.given()):
                raise BadInputError("BAD_OPTION", f"{flag(one)} and {flag(other)} contradict each other. Give one.")

    def check_together(self) -> None:
        """For one section's options, since a sample sheet may give some of them."""
        self.check()
        lacks = {
            "--alignment needs --image": self.alignment and not self.image,
            "--expansion needs --segmented and --nuclei": self.expansion is not None
            and not (self.segmented and self.nuclei),
            "--min-quality needs --molecules or --bin-size": self.min_quality is not None
            and not (self.molecules or self.bin_size),
            "--nuclei goes with --molecules nuclei, not cells": self.nuclei and self.molecules == "cells",
            "--nuclei image needs the image that --skip-images leaves out": self.nuclei == FROM_IMAGE
            and self.skip_images,
        }
        if problem := next((text for text, is_so in lacks.items() if is_so), None):
            raise BadInputError("BAD_OPTION", f"{problem}.")

    def refuse_all_but(self, source: Any, *obeyed: str) -> None:
        for option in fields(self):
            if option.name in self.given() and option.name not in obeyed:
                raise BadInputError(
                    "BAD_OPTION",
                    f"{source} cannot be read with {flag(option.name)}. Leave it out. ({option.metadata['help']})",
                )


@dataclass(frozen=True)
class MarkerTable:
    """A file or DataFrame of markers or gene sets, with what its cells leave open."""

    source: Any
    state_column: str | None = _option("The marker table's column of states. Default: by its cells.")
    gene_column: str | None = _option("The marker table's column of genes. Default: the one whose cells are genes.")
    tissue: str | None = _option("Keep only the marker table's rows for this tissue. Default: all.")
    layout: str | None = _option("Whether each state has one of the table's columns or rows. Default: by its cells.")
