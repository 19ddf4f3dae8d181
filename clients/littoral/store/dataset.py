"""The one form that every reader yields."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

import pandas as pd
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Sparse: TypeAlias = Any  # a scipy CSR matrix; scipy ships no types

PROFILES = "profiles"  # the platform of a table of mean profiles, which has a row for each type
SQUARES = "squares"  # the platform of molecules that were counted in squares
SQUARE_PLATFORMS = (SQUARES, "visium_hd", "stereoseq")
SPOT_PLATFORMS = ("visium", "legacy_st", "slideseq", *SQUARE_PLATFORMS)
# Beads and small bins hold about one cell, so these alone cannot be typed as cells.
MIXED_PLATFORMS = ("visium", "legacy_st", SQUARES)
NUCLEI = "counted_nuclei"  # the column of each spot's nuclei
BLANK_IMAGE = "image_is_blank"  # in an exported library's metadata, where its section had no image


class RowSlices(Protocol):
    """A CSR matrix, or a lazy view of a file or store that gives one for each contiguous run of rows."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def __getitem__(self, rows: slice, /) -> Sparse: ...


@dataclass(frozen=True)
class Image:
    """A section's picture, small enough to draw. A position times `scale` is its pixel (x right, y down)."""

    pixels: Array  # height × width × 3, uint8
    scale: float


@dataclass(frozen=True)
class Stain:
    """An imaging platform's picture under its cells, turned to lie as the positions do."""

    name: str
    key: str  # each channel's colour, in words
    jpeg: Array  # the file's bytes
    box: tuple[float, ...]  # its left, top, right and bottom, as positions


class Originals(Protocol):
    """A section's images and molecules, in the user's own files. They are too large to store."""

    def pictures(self) -> list[Any]: ...

    def stain(self, names: str, box: Array, side: int) -> Stain | None:
        """A box of positions, at most `side` pixels long."""

    def molecules(self, box: Array, genes: Sequence[str]) -> pd.DataFrame:
        """The x, y and gene of each."""


@dataclass(frozen=True)
class Unassigned:
    """Tables of `molecules`, those of them that are `unassigned` to any cell, and their `share`."""

    genes: pd.DataFrame
    places: pd.DataFrame
    doubt: str = ""  # why the table of molecules seems incomplete


@dataclass(frozen=True)
class Section:
    name: str
    microns_per_unit: float | None = None  # None where the files do not say
    spot_diameter: float | None = None  # in the positions' unit
    image: Image | None = None
    to_pixels: tuple[float, ...] | None = None  # a 2 × 3 affine map to the full image's pixels; None if they are that
    stains: tuple[Stain, ...] = ()
    # Only a reader gives these. The first is never stored, and the second becomes tables.
    originals: Originals | None = field(default=None, compare=False, repr=False)
    unassigned: Unassigned | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Boundaries:
    """Row i's outline is `vertices[offsets[i]:offsets[i + 1]]`, in the positions' unit, and may be empty."""

    vertices: Array
    offsets: Array


@dataclass(frozen=True)
class Dataset:
    """Spots or cells of one or many sections.

    `rows` has unique string ids and a categorical `section` column whose categories are `sections`' names, in
    order. It may have `patient`, `group`, `batch`, `control_counts` and any of the user's own columns.
    `genes` has unique symbols and may have a `gene_id` column.
    """

    counts: RowSlices
    rows: pd.DataFrame
    genes: pd.DataFrame
    sections: tuple[Section, ...]
    positions: Array | None  # rows × (x, y), NaN where unknown; None for dissociated cells
    platform: str = "anndata"
    values: Literal["counts", "intensities"] = "counts"
    measured: Array | None = None  # sections × genes, bool; None when every section measured every gene
    patches: Array | None = None  # rows × side × side × 3, uint8: the histology under each row
    boundaries: Boundaries | None = None
    notes: tuple[str, ...] = ()  # what was chosen while reading, in sentences for the user
    set_aside: dict[str, int] = field(default_factory=dict)  # features or rows kept out, by kind
