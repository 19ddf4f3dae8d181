"""Many sections as one dataset. The counts stay where they are until they are read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.readers import matrices
from littoral.readers.assemble import with_unique_ids
from littoral.readers.files import check_limit, some
from littoral.readers.options import FROM_IMAGE, ReadOptions
from littoral.store.dataset import Boundaries, Dataset
from littoral.store.selection import select_rows

SMALLEST_SHARED = 0.1  # of the shorter gene list


def renamed(dataset: Dataset, names: Sequence[str]) -> Dataset:
    sections = tuple(replace(section, name=name) for section, name in zip(dataset.sections, names, strict=True))
    rows = dataset.rows.assign(section=dataset.rows["section"].cat.rename_categories(list(names)))
    return replace(dataset, rows=rows, sections=sections)


def as_sample(dataset: Dataset, name: str) -> Dataset:
    """A sample of one section takes the name; one of several puts it in front of theirs."""
    inner = [section.name for section in dataset.sections]
    return renamed(dataset, [name] if len(inner) == 1 else [f"{name}_{each}" for each in inner])


def only_section(dataset: Dataset, name: str) -> Dataset:
    rows = np.flatnonzero(dataset.rows["section"] == name)
    return select_rows(dataset, rows, matrices.keep_rows(dataset.counts, rows))


def refuse_one_image(options: ReadOptions, source: object) -> None:
    if options.image:
        raise BadInputError("BAD_IMAGE", f"{source} holds several sections. Give each its image in a sample sheet.")
    if options.nuclei not in (None, FROM_IMAGE):
        raise BadInputError("BAD_OPTION", f"{source} holds several sections. Give each its nuclei in a sample sheet.")


def concatenate(parts: Sequence[Dataset], source: object) -> Dataset:
    if len(parts) == 1:
        return parts[0]
    sections = tuple(section for part in parts for section in part.sections)
    _check_alike(parts, pd.Index([section.name for section in sections]), source)
    genes, targets = _all_genes(parts, source)
    measured = np.zeros((len(sections), len(genes)), bool)
    edges = np.cumsum([0, *(len(part.sections) for part in parts)])
    for part, columns, first, last in zip(parts, targets, edges, edges[1:], strict=False):
        measured[first:last, columns] = True if part.measured is None else part.measured
    notes = _gathered_notes(parts)
    if not measured.all():
        notes.append(
            f"{measured.all(axis=0).sum():,} of {len(genes):,} genes are in every section. "
            "The others count as unmeasured where they are missing, not as zero."
        )
    rows = _all_rows(parts)
    rows["section"] = pd.Categorical(rows["section"], [section.name for section in sections])
    platforms = {part.platform for part in parts}
    return Dataset(
        matrices.stack(
            [matrices.move_columns(part.counts, to, len(genes)) for part, to in zip(parts, targets, strict=True)]
        ),
        with_unique_ids(rows, notes, source, is_spatial=False),
        genes,
        sections,
        None if parts[0].positions is None else np.concatenate([np.asarray(part.positions) for part in parts]),
        platform=platforms.pop() if len(platforms) == 1 else "mixed",
        values=parts[0].values,
        measured=None if measured.all() else measured,
        patches=_all_patches(parts),
        boundaries=_all_boundaries(parts),
        notes=tuple(notes),
        set_aside={
            kind: max(part.set_aside.get(kind, 0) for part in parts) for each in parts for kind in each.set_aside
        },
    )


def _check_alike(parts: Sequence[Dataset], names: pd.Index, source: object) -> None:
    check_limit("sections", len(names), source)
    check_limit("rows", sum(len(part.rows) for part in parts), source)
    if names.has_duplicates:
        raise BadInputError("REPEATED_SECTION", f"{source} names two sections {some(names[names.duplicated()])}.")
    for what, has in (
        ("coordinates", [part.positions is not None for part in parts]),
        ("counts, only intensities", [part.values == "counts" for part in parts]),
    ):
        if any(has) and not all(has):
            lacking = [part.sections[0].name for part, each in zip(parts, has, strict=True) if not each]
            raise BadInputError(
                "MIXED_SECTIONS", f"In {source}, {some(lacking)} has no {what}, unlike the others. Analyse them apart."
            )


def _all_genes(parts: Sequence[Dataset], source: object) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """The union, and where each part's columns go. Ids outrank symbols, which change between references."""
    genes, targets = parts[0].genes, [np.arange(len(parts[0].genes))]
    for part in parts[1:]:
        columns = genes.index.get_indexer(part.genes.index)
        if "gene_id" in genes and "gene_id" in part.genes:
            ids = pd.Series(np.arange(len(genes)), index=genes["gene_id"].to_numpy())
            ids = ids[~ids.index.duplicated(keep=False) & ids.index.notna()]
            by_id = ids.reindex(part.genes["gene_id"].to_numpy(), fill_value=-1).to_numpy()
            columns = np.where(by_id >= 0, by_id, columns)
        is_new = columns < 0
        if (~is_new).sum() < SMALLEST_SHARED * min(len(genes), len(columns)):
            raise BadInputError(
                "MIXED_SECTIONS",
                f"In {source}, {part.sections[0].name} ({some(part.genes.index)}) shares only {(~is_new).sum()} genes "
                f"with the sections before it ({some(genes.index)}). Use one species and one kind of gene name.",
            )
        columns[is_new] = len(genes) + np.arange(is_new.sum())
        genes = pd.concat([genes, part.genes[is_new]]) if is_new.any() else genes
        targets.append(columns)
    return genes.fillna(""), targets


def _gathered_notes(parts: Sequence[Dataset]) -> list[str]:
    speakers: dict[str, list[str]] = {}
    for part in parts:
        for note in part.notes:
            name = part.sections[0].name
            speakers.setdefault(note.replace(f"are from {name}", "are from SECTION"), []).append(name)
    return [note if len(names) == len(parts) else f"{some(names)}: {note}" for note, names in speakers.items()]


def _all_rows(parts: Sequence[Dataset]) -> pd.DataFrame:
    rows = pd.concat([part.rows.dropna(axis=1, how="all") for part in parts])
    if "in_tissue" in rows:
        rows["in_tissue"] = ~rows["in_tissue"].isin([False])
    for name in rows.columns[rows.dtypes == "object"]:  # one section's numbers may be another's text
        rows[name] = rows[name].astype(str).where(rows[name].notna())
    return rows


def _all_patches(parts: Sequence[Dataset]) -> np.ndarray | None:
    """Rows without an image get all-zero patches."""
    shape = next((part.patches.shape[1:] for part in parts if part.patches is not None), None)
    if shape is None:
        return None
    return np.concatenate(
        [np.zeros((len(part.rows), *shape), np.uint8) if part.patches is None else part.patches for part in parts]
    )


def _all_boundaries(parts: Sequence[Dataset]) -> Boundaries | None:
    if not any(part.boundaries for part in parts):
        return None
    sizes = [np.diff(part.boundaries.offsets) if part.boundaries else np.zeros(len(part.rows), int) for part in parts]
    vertices = np.concatenate([part.boundaries.vertices for part in parts if part.boundaries])
    return Boundaries(vertices, np.cumsum(np.concatenate([[0], *sizes])))
