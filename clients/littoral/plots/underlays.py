"""What a map shows with an imaging platform's cells: a stain under them, and molecules over them."""

import io
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from PIL import Image as Pillow

from littoral.errors import BadInputError
from littoral.plots.layers import unknown_name
from littoral.plots.options import PlotOptions, listed
from littoral.plots.viewports import Viewport
from littoral.store.dataset import Originals, Stain
from littoral.store.view import View

log = logging.getLogger(__name__)
CLOSE_UP_SIDE = 2000
MOST_MOLECULES = 300_000  # in one panel; more would only cover one another
# Bright on fluorescence, and unlike H&E's pink and purple.
MOLECULE_COLOURS = ("#ffb000", "#00c2ff", "#ff3b30", "#34d058", "#c77dff", "#fff45c", "#ff8fc7", "#00796b")
WHERE = "Give the instrument's folder or the sample sheet with --files."


def with_underlays(
    view: View, viewports: Sequence[Viewport], originals: Mapping[str, Originals], options: PlotOptions
) -> list[Viewport]:
    genes = _genes(view, listed(options.molecules))
    if options.embedding and (genes or options.stains):
        raise BadInputError("BAD_OPTION", "Molecules and stains lie in the tissue. Leave out the embedding.")
    if options.stains and not options.image:
        raise BadInputError("BAD_OPTION", "A figure without its image has no stains. Give one of the two options.")
    shown = []
    for viewport in viewports:
        files = originals.get(viewport.section.name) if viewport.section else None
        if genes and files is None and viewport.section:
            raise BadInputError("NO_FILES", f"The molecules of {viewport.section.name} are not stored. {WHERE}")
        molecules = files.molecules(viewport.window, genes) if genes and files else None
        stain = _stain(viewport, files, options) if options.image else None
        shown.append(replace(viewport, stain=stain, molecules=molecules))
    return shown


def _genes(view: View, names: Sequence[str]) -> list[str]:
    known = {gene.casefold(): gene for gene in view.genes} if names else {}
    for name in (name for name in names if name.casefold() not in known):
        raise unknown_name("gene", name, view.genes)
    if len(genes := list(dict.fromkeys(known[name.casefold()] for name in names))) > len(MOLECULE_COLOURS):
        raise BadInputError(
            "BAD_OPTION", f"A figure tells apart the molecules of {len(MOLECULE_COLOURS)} genes at most."
        )
    return genes


def _stain(viewport: Viewport, files: Originals | None, options: PlotOptions) -> Stain | None:
    """The stored picture, unless the files can give a sharper one or another."""
    section = viewport.section
    if section is None or not (options.stains or (section.stains and not section.image)):
        return None
    names = options.stains or section.stains[0].name
    stored = next((stain for stain in section.stains if stain.name.casefold() == names.casefold()), None)
    if files and (options.crop is not None or not stored):
        try:
            return files.stain(names, viewport.window, CLOSE_UP_SIDE)
        except BadInputError as error:
            if not stored:
                raise
            log.warning("The stored picture is drawn, since the files give no sharper one. %s", error)
    if not stored:
        kept = ", ".join(repr(stain.name) for stain in section.stains) or "none"
        raise BadInputError("NO_FILES", f"{section.name} has no stored image {names!r}; it has {kept}. {WHERE}")
    return stored


def draw_stain(axes: Axes, stain: Stain, viewport: Viewport, most_pixels: float) -> None:
    picture = Pillow.open(io.BytesIO(np.asarray(stain.jpeg).tobytes()))
    corner, scale = np.array(stain.box[:2]), picture.size / np.subtract(stain.box[2:], stain.box[:2])
    ends = (viewport.window.reshape(2, 2) - corner) * scale
    (left, top), (right, bottom) = ends = np.clip([np.floor(ends[0]), np.ceil(ends[1])], 0, picture.size).astype(int)
    if right > left and bottom > top:
        step = int(np.ceil(max(right - left, bottom - top) / most_pixels))
        pixels = np.asarray(picture.reduce(step, (left, top, right, bottom)))
        (left, top), (right, bottom) = corner + ends / scale
        axes.imshow(pixels, extent=(left, right, bottom, top), aspect="auto")


def molecule_colours(viewports: Sequence[Viewport]) -> dict[str, str]:
    found = next((each.molecules for each in viewports if each.molecules is not None), None)
    return {} if found is None else dict(zip(found["gene"].cat.categories, MOLECULE_COLOURS, strict=False))


def draw_molecules(axes: Axes, viewport: Viewport, inches: float) -> None:
    """Shuffled, so that no gene is painted over the others."""
    assert viewport.molecules is not None
    shown = viewport.molecules.sample(min(len(viewport.molecules), MOST_MOLECULES), random_state=0)
    points = float(np.clip(0.25 * 72 * inches / np.sqrt(len(shown) + 1), 0.3, 2.2))
    colours = np.array(MOLECULE_COLOURS)[shown["gene"].cat.codes]
    edge = {"edgecolors": "black", "linewidths": 0.15} if points > 1.5 else {"linewidths": 0}
    limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
    axes.scatter(shown["x"], shown["y"], points**2, colours, rasterized=len(shown) > 5000, zorder=3, **edge)
    axes.set(**limits)


def underlay_notes(viewports: Sequence[Viewport]) -> list[str]:
    notes = [f"Image: {key}." for key in dict.fromkeys(each.stain.key for each in viewports if each.stain)]
    if any(each.molecules is not None and len(each.molecules) > MOST_MOLECULES for each in viewports):
        notes.append(f"A map shows {MOST_MOLECULES:,} of its molecules, taken at random. Crop it to see them all.")
    return notes
