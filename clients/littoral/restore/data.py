"""An export's data. The readers judge its counts and layout; the rest is put back as it was exported."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.exports.contents import OUTLINES, PATCHES, CountsChecksum, names_digest, numbers_digest
from littoral.readers import ReadOptions, read_dataset
from littoral.restore.export import Export
from littoral.store.dataset import Array, Boundaries, Dataset, Image, Section, Stain
from littoral.store.writing import read_ahead


@dataclass(frozen=True)
class RestoredData:
    dataset: Dataset
    rows: Array | slice  # where the dataset's rows are in the export
    is_edited: bool  # in its rows, genes, counts or positions, on which every result rests
    has_other_genes: bool


def restore_data(export: Export, options: ReadOptions) -> RestoredData:
    contents, described = export.contents, export.contents["dataset"]
    positions, has_options = export.get("obsm/spatial"), options != ReadOptions()
    keeps_images = not (options.image or options.skip_images)
    has_images = keeps_images and any(section["image_scale"] for section in described["sections"])
    told = replace(
        options,
        section_column=options.section_column or ("section" if "section" in export.obs else None),
        coordinates=options.coordinates or (None if positions is None else "spatial"),
        skip_images=options.skip_images or has_images,
    )
    dataset, has_same_counts = _read(export, told)
    ids = dataset.rows.index
    rows = slice(None) if len(ids) == len(export.obs) else export.obs.index.get_indexer(ids)
    if isinstance(positions, np.ndarray) and positions.dtype.kind == "f" and not options.coordinates:
        dataset = replace(dataset, positions=positions[rows, :2])
    has_same_positions = contents["positions"] == (
        None if dataset.positions is None else numbers_digest(dataset.positions)
    )

    originals = _original_sections(dataset, contents)
    pictures = (export.get("uns/spatial") or {}) if has_images else {}
    sections = tuple(
        _section(section, described["sections"], at, pictures, options)
        for section, at in zip(dataset.sections, originals, strict=True)
    )
    if not options.skip_images and not options.coordinates:
        sections = tuple(
            replace(section, stains=_stains(export, at)) for section, at in zip(sections, originals, strict=True)
        )
    patches = export.get(f"obsm/{PATCHES}") if keeps_images and contents["patch_shape"] else None
    notes = [*described["notes"], *(dataset.notes if has_options or not has_same_counts else ())]
    dataset = replace(
        _with_genes(dataset, export, originals),
        sections=sections,
        patches=dataset.patches if patches is None else patches[rows].reshape(-1, *contents["patch_shape"]),
        boundaries=None if options.skip_images else _boundaries(export, rows),
        platform=described["platform"],
        notes=tuple(dict.fromkeys(notes)) if has_options or not has_same_counts else tuple(notes),
        set_aside=described["set_aside"] | dataset.set_aside,
    )
    has_same_genes = names_digest(dataset.genes.index) == contents["genes"]
    is_same = has_same_counts and has_same_positions and has_same_genes
    return RestoredData(dataset, rows, not is_same, not has_same_genes)


def _read(export: Export, options: ReadOptions) -> tuple[Dataset, bool]:
    """Values that are as they were exported are not judged again. Also returns whether they are."""
    contents = export.contents
    values, has_same_rows = contents["dataset"]["values"], names_digest(export.obs.index) == contents["ids"]

    def is_as_exported(dataset: Dataset) -> bool:
        return bool(has_same_rows and CountsChecksum(read_ahead(dataset.counts)).sums == contents["counts"])

    if has_same_rows and not (options.layer or options.values):
        with suppress(BadInputError):
            if is_as_exported(dataset := read_dataset(export.source, replace(options, layer="X", values=values))):
                return dataset, True
    stated = options.values or (values if values == "intensities" else None)
    dataset = read_dataset(export.source, replace(options, values=stated))
    return dataset, is_as_exported(dataset)


def _original_sections(dataset: Dataset, contents: dict[str, Any]) -> list[int | None]:
    """Each section's place among the exported ones: by its rows if it was renamed, or else by its name."""
    by_name, by_rows = (
        {section[key]: at for at, section in enumerate(contents["dataset"]["sections"])} for key in ("name", "ids")
    )
    rows_of = dataset.rows.index.groupby(dataset.rows["section"].cat.codes.to_numpy())
    only = 0 if len(by_name) == 1 and len(dataset.rows) <= contents["rows"] else None
    return [
        by_rows.get(names_digest(rows_of.get(at, [])), by_name.get(section.name, only))
        for at, section in enumerate(dataset.sections)
    ]


def _section(
    read: Section, exported: list[dict[str, Any]], at: int | None, pictures: Mapping[str, Any], options: ReadOptions
) -> Section:
    if at is None:
        scales = {section["microns_per_unit"] for section in exported}
        return replace(read, microns_per_unit=options.microns_per_unit or (scales.pop() if len(scales) == 1 else None))
    original, image = exported[at], read.image
    library = pictures.get(original["library"]) or pictures.get(read.name, {})
    pixels = library.get("images", {}).get("hires") if original["image_scale"] else None
    if isinstance(pixels, np.ndarray) and pixels.dtype == np.uint8 and pixels.shape[2:] == (3,):
        image = Image(pixels, float(library["scalefactors"]["tissue_hires_scalef"]))
    # An option wins over what was exported, and that over what the reader inferred.
    known = {name: original[name] for name in ("microns_per_unit", "spot_diameter", "to_pixels")}
    stated = {name: getattr(options, name, None) or value for name, value in known.items()}
    kept: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in stated.items()
        if value or not options.image_scale
    }
    return replace(read, image=image, **kept)


def _stains(export: Export, at: int | None) -> tuple[Stain, ...]:
    described = [] if at is None else export.contents["dataset"]["sections"][at].get("stains", [])
    return tuple(
        Stain(name, key, np.asarray(jpeg, np.uint8), tuple(box))
        for number, (name, key, box) in enumerate(described)
        if (jpeg := export.get(f"uns/littoral/stain_{at}_{number}")) is not None
    )


def _with_genes(dataset: Dataset, export: Export, originals: list[int | None]) -> Dataset:
    var, measured = export.get("var"), export.get("varm/measured")
    if not var.index.equals(dataset.genes.index):
        return dataset
    described = [column for column in export.contents["var"] if column["key"] in var]
    dataset = replace(dataset, genes=restore_frame(var[[column["key"] for column in described]], described))
    if None in originals:
        return dataset
    return replace(dataset, measured=None if measured is None else np.asarray(measured, bool).T[np.array(originals)])


def restore_frame(frame: pd.DataFrame, described: list[dict[str, Any]]) -> pd.DataFrame:
    """Columns get back their true names, and text is no longer categories."""
    text = {column["key"]: object for column in described if column["is_text"] and column["key"] in frame}
    return frame.astype(text).rename(columns={column["key"]: column["name"] for column in described})


def _boundaries(export: Export, rows: Array | slice) -> Boundaries | None:
    ranges, vertices = export.get(f"obsm/{OUTLINES}"), export.get("uns/littoral/outlines")
    if ranges is None or vertices is None or len(ranges) > export.contents["rows"]:
        return None
    starts, stops = np.asarray(ranges, np.int64)[rows].T
    if (starts < 0).any() or (stops < starts).any() or (stops - starts).sum() > len(vertices):
        raise ValueError(f"obsm[{OUTLINES!r}] does not match the outlines")
    offsets = np.concatenate([[0], np.cumsum(stops - starts)])
    return Boundaries(vertices[np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)], offsets)
