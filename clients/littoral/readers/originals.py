"""What lies beside an imaging platform's cells: its images and its table of molecules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.readers.files import existing, extension, optional, some
from littoral.readers.molecules.table import MoleculeTable, holds_molecules, open_molecules
from littoral.readers.options import FOR_EVERY_LAYOUT, FROM_IMAGE, ReadOptions
from littoral.readers.slides.instruments import aligned_picture, covering
from littoral.readers.slides.pictures import USUAL_CHANNELS, Picture, chosen, drawn, on_offer
from littoral.store.dataset import Array, Dataset, Originals, Section, Stain
from littoral.store.pixels import pixel_affine, square

if TYPE_CHECKING:
    from littoral.store.view import View

OF_ORIGINALS = ("molecules", "bin_size", "min_quality", "nuclei", "stains", "alignment")
STAIN_SIDE, MOST_STAINS = 4096, 3


@dataclass(frozen=True)
class Files:
    """A section's large files, each opened when it is asked for."""

    find_pictures: Callable[[list[str]], list[Picture]] = lambda notes: []
    find_molecules: Callable[[], MoleculeTable] | None = None

    def pictures(self) -> list[Picture]:
        return self.find_pictures([])

    def stain(self, names: str, box: Array, side: int) -> Stain | None:
        return drawn(chosen(self.pictures(), names)[0], box, side)

    def molecules(self, box: Array, genes: Sequence[str]) -> pd.DataFrame:
        if self.find_molecules is None:
            raise BadInputError("NO_MOLECULES", "Molecules are drawn from Xenium, MERSCOPE, CosMx or SpatialData.")
        return self.find_molecules().within(box, genes)


def for_cells(options: ReadOptions) -> ReadOptions:
    """The options for reading the instrument's own cells. `with_originals` obeys the others."""
    is_later = options.alignment or options.molecules or options.bin_size
    return options.without(*OF_ORIGINALS, *["image"] * bool(is_later))


def with_originals(dataset: Dataset, files: Sequence[Files], options: ReadOptions) -> Dataset:
    """`files` are each section's."""
    notes: list[str] = []
    files = [_with_own_image(*each, dataset, options) for each in zip(files, dataset.sections, strict=True)]
    sections = [replace(section, originals=own) for section, own in zip(dataset.sections, files, strict=True)]
    if options.molecules or options.bin_size:
        if len(sections) > 1 or not (find := files[0].find_molecules):
            raise BadInputError("BAD_OPTION", "Molecules are counted a section at a time. List each in a sample sheet.")
        dataset = _counted(find(), dataset, sections[0], options)
        scan = dataset.sections[0].originals
        sections = [
            replace(dataset.sections[0], originals=_joined(scan, files[0]) if scan is not files[0] else files[0])
        ]
    elif options.image and not options.alignment:
        sections = [replace(sections[0], originals=_joined(dataset.sections[0].originals, files[0]))]
    if not options.skip_images and dataset.positions is not None:
        side = int(STAIN_SIDE / np.sqrt(len(sections)))
        for at, (section, own) in enumerate(zip(sections, files, strict=True)):
            positions = dataset.positions[(dataset.rows["section"].cat.codes == at).to_numpy()]
            sections[at] = replace(section, stains=_stains(section, own, positions, side, options, notes))
    return replace(dataset, sections=tuple(sections), notes=(*dataset.notes, *dict.fromkeys(notes)))


def read_molecules(path: Path, options: ReadOptions) -> Dataset:
    """A table of molecules on its own."""
    if not (options.molecules or options.bin_size):
        raise BadInputError(
            "NOT_CELLS",
            f"{path} has a row for each transcript, not for each cell. Give the instrument's folder, or count the "
            "transcripts in squares with --bin-size, or by their cells with --molecules cells.",
        )
    options.refuse_all_but(
        path, *(name for name in FOR_EVERY_LAYOUT if name not in ("values", "section_column")), *OF_ORIGINALS
    )
    table = open_molecules(path)
    is_xenium = table.columns["x"] == "x_location"
    section = Section(path.name.split(".")[0], options.microns_per_unit or table.microns_per_unit)
    frame = np.eye(2, 3) * options.image_scale if options.image_scale else pixel_affine(section, "xenium" * is_xenium)
    section = replace(section, to_pixels=None if frame is None else tuple(frame.ravel().tolist()))
    files = _with_own_image(Files(find_molecules=lambda: table), section, None, options)
    dataset = _counted(table, None, replace(section, originals=files), options)
    section, notes = dataset.sections[0], list(dataset.notes)
    stains = _stains(section, files, np.asarray(dataset.positions), STAIN_SIDE, options, notes)
    originals = files if section.originals is files else _joined(section.originals, files)
    return replace(dataset, sections=(replace(section, stains=stains, originals=originals),), notes=tuple(notes))


def originals_for(view: "View", source: Any) -> dict[str, Originals]:
    """By the view's sections. Files of other cells are refused, since they would be drawn under these."""
    from littoral.readers import read_dataset

    own = view.dataset
    is_table = isinstance(source, str | Path) and extension(path := existing(source)) in (".csv", ".parquet")
    is_table = is_table and holds_molecules(path)
    if is_table and len(own.sections) == 1:
        return {own.sections[0].name: Files(find_molecules=lambda: open_molecules(path))}
    read = read_dataset(source, ReadOptions(skip_images=True))
    by_name = {section.name: at for at, section in enumerate(read.sections)}
    found = {}
    for code, section in enumerate(own.sections):
        at = by_name.get(section.name, 0 if len(own.sections) == len(by_name) == 1 else None)
        if at is None or not (originals := read.sections[at].originals):
            continue
        theirs = np.asarray(read.positions)[(read.rows["section"].cat.codes == at).to_numpy()]
        if _lie_on(view.positions[view.section_codes == code], theirs, section):
            found[section.name] = originals
    if not found:
        raise BadInputError(
            "MISMATCHED_FILES",
            f"{source} holds no images or molecules of {some(each.name for each in own.sections)}: its sections have "
            "other names, or its cells lie elsewhere. Give what the data were read from.",
        )
    return found


def _lie_on(positions: Array, cells: Array, section: Section) -> bool:
    """Whether most rows are at the cells' positions. Squares and nuclei need only be near one."""
    from scipy.spatial import KDTree

    probes, cells = (each[np.isfinite(each).all(axis=1)] for each in (positions[:: 1 + len(positions) // 500], cells))
    distances = KDTree(cells, balanced_tree=False).query(probes, 2)[0]
    if section.spot_diameter:
        return bool(np.median(distances[:, 0]) < section.spot_diameter + 20 / (section.microns_per_unit or 1))
    return bool(np.median(distances[:, 0]) < 0.4 * np.median(distances[:, 1]))


def _joined(scan: Originals | None, files: Files) -> Files:
    return replace(files, find_pictures=lambda notes: [*(scan.pictures() if scan else ()), *files.find_pictures(notes)])


def _counted(table: MoleculeTable, cells: Dataset | None, section: Section, options: ReadOptions) -> Dataset:
    from littoral.readers.molecules.counting import from_molecules
    from littoral.readers.slides.nuclei import nuclei_of

    nuclei = None
    if options.molecules and options.nuclei:
        places = np.asarray(cells.positions) if cells else _where_molecules_lie(table, section, options)
        nuclei = nuclei_of(section, cells.platform if cells else "", places, options)
    return from_molecules(table, cells, section, options, nuclei)


def _where_molecules_lie(table: MoleculeTable, section: Section, options: ReadOptions) -> Array:
    from littoral.readers.molecules.counting import PLACE_MICRONS, from_molecules

    coarse = ReadOptions(bin_size=PLACE_MICRONS, min_quality=options.min_quality)
    return np.asarray(from_molecules(table, None, section, coarse).positions)


def _with_own_image(files: Files, section: Section, cells: Dataset | None, options: ReadOptions) -> Files:
    """The user's aligned image comes first."""
    if not options.alignment:
        return files
    affine = pixel_affine(section, cells.platform if cells else "")
    frame = np.eye(3) if affine is None else np.linalg.inv(square(affine))
    image, alignment = existing(str(options.image)), existing(options.alignment)

    def own() -> Picture:
        return aligned_picture(image.name.split(".")[0], image, alignment, frame)

    picture = own()  # so that a bad one is refused, and not merely noted
    if cells is not None and cells.positions is not None:
        covering(picture, cells.positions, image, 0.01)
    return replace(files, find_pictures=lambda notes: [own(), *files.find_pictures(notes)])


def _stains(
    section: Section, files: Files, positions: Array, side: int, options: ReadOptions, notes: list[str]
) -> tuple[Stain, ...]:
    placed, pictures = positions[np.isfinite(positions).all(axis=1)], files.find_pictures(notes)
    usual = [Picture(each.name, each.channels[:USUAL_CHANNELS]) for each in pictures if each.is_usual][:MOST_STAINS]
    shown, stains = chosen(pictures, options.stains) if options.stains else usual, []
    margin = max(section.spot_diameter or 0, 20 / (section.microns_per_unit or 0.2))
    for picture in shown if len(placed) else ():
        is_asked = options.stains or (options.alignment and picture is shown[0]) or options.nuclei == FROM_IMAGE
        with optional(notes, f"the image {picture.name}", is_needed=bool(is_asked)):
            if stain := drawn(picture, np.r_[placed.min(axis=0) - margin, placed.max(axis=0) + margin], side):
                stains.append(stain)
            else:
                raise BadInputError("BAD_IMAGE", f"The image {picture.name} lies beside {section.name}, not under it.")
    if stains and not options.stains and sum(len(each.channels) for each in pictures) > 1:
        notes.append(f"Images are drawn under the cells; choose with --stains. {on_offer(pictures)}")
    return tuple(stains)
