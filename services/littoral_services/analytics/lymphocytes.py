"""Tell B cells, T cells and germinal centres from a request's states, or from markers."""

from collections.abc import Sequence

import numpy as np

from littoral.store.placeholders import mentions
from littoral_models.analytics.structure import lymphoid
from littoral_models.errors import InputError
from littoral_models.numerics.arrays import Array, take
from littoral_models.numerics.statistics import ratio
from littoral_services.analytics.scene import Scene

NONE_KNOWN = (
    "No state is named like a B or T cell, and no counts of their markers are here. Annotate the cells first, name "
    "the lymphocytes with --b-states and --t-states, or give --by and --of for another kind of structure."
)


class Markers:
    """The lymphoid markers, read in one pass."""

    def __init__(self, scene: Scene) -> None:
        data, genes = scene.view.dataset, np.array(scene.view.genes)
        self.is_counts = data.values == "counts"
        self.measured = np.ones((len(data.sections), len(genes)), bool) if data.measured is None else data.measured
        lists = lymphoid.MARKERS | {"centre": lymphoid.CENTRE_GENES, "dividing": lymphoid.CENTRE_MARKERS_IN_B_CELLS}
        self.columns = {name: lymphoid.marker_columns(genes.tolist(), own) for name, own in lists.items()}
        self.genes, wanted = genes, np.concatenate(list(self.columns.values()))
        values = take(scene.expression.counts if self.is_counts else data.counts, genes=wanted).toarray()
        ends = np.cumsum([len(own) for own in self.columns.values()])
        self.values = dict(zip(self.columns, np.split(values, ends[:-1], axis=1), strict=True))

    def levels(self, lineage: str) -> Array:
        return lymphoid.pure_levels(self.genes, self.measured, self.columns[lineage], lineage) * self.is_counts

    def names(self, *lists: str) -> str:
        return ", ".join(gene for name in lists for gene in self.genes[self.columns[name]])


def lymphocytes_of(
    scene: Scene, b_states: Sequence[str], t_states: Sequence[str], are_spots: bool
) -> tuple[lymphoid.Lymphocytes, list[str]]:
    """States that the user names come first. Then spots go by their markers, and cells by their types."""
    tissue, markers = scene.optional_tissue, Markers(scene)
    given, chosen, notes = {"B": b_states, "T": t_states}, {}, []
    for lineage, names in given.items():
        chosen[lineage] = list(names) or lymphoid.named_like(lineage, tissue.states)
        if not names and (belied := _lacking_markers(scene, chosen[lineage], markers.values[lineage])):
            chosen[lineage] = [name for name in chosen[lineage] if name not in belied]
            notes.append(
                f"These are named like {lineage} cells, but are no richer in {markers.names(lineage)} than the rest, "
                f"and were left out: {mentions(scene.labelling, belied)}."
            )
    levels = np.array([markers.levels(lineage) for lineage in given])
    by_markers = bool(levels.any()) and not (b_states or t_states) and (are_spots or not any(chosen.values()))
    if by_markers:
        b_counts, t_counts = (markers.values[lineage].sum(axis=1) for lineage in given)
        b, t, trials = lymphoid.from_markers(
            b_counts, t_counts, scene.expression.totals, *levels[:, scene.view.section_codes]
        )
        said = [markers.names(lineage) if level.any() else "" for lineage, level in zip(given, levels, strict=True)]
    elif any(chosen.values()):
        b, t = (_share(scene, names) for names in chosen.values())
        trials, said = tissue.analysed.astype(float), [mentions(scene.labelling, names) for names in chosen.values()]
    else:
        raise InputError("NO_LYMPHOCYTES", NONE_KNOWN)
    if named := [] if by_markers else lymphoid.centre_states(chosen["B"]):
        centre, source = ratio(_share(scene, named), b, 0), mentions(scene.labelling, named)
    else:
        centre, source = _centres(scene, markers, are_spots)
    for part, told_by in zip(("B cells", "T cells", "Germinal centres"), (*said, source), strict=True):
        notes.append(f"{part} were told by: {told_by}." if told_by else f"{part} cannot be told in these data.")
    padding = len(tissue.whole.points) - len(b)
    b, t, centre, trials = np.pad([b, t, centre, trials], ((0, 0), (0, padding)))
    trials[len(b) - padding :] = 1  # the rows that a subset left out are other cells
    return lymphoid.Lymphocytes(b, t, centre, trials, by_markers), notes


def _share(scene: Scene, names: Sequence[str]) -> Array:
    tissue = scene.tissue
    return np.asarray(tissue.shares[:, tissue.named(names) if names else []].sum(axis=1), float)


def _lacking_markers(scene: Scene, names: Sequence[str], values: Array) -> list[str]:
    """The named states whose markers are no higher than in the rows of all other states."""
    if not names or not values.size:
        return []
    signal, others = values.sum(axis=1), scene.tissue.totals - _share(scene, names)
    if others.sum() < 1:
        return []
    usual = np.average(signal, weights=others)
    return [name for name in names if np.average(signal, weights=_share(scene, [name]) + 1e-12) <= usual]


def _centres(scene: Scene, markers: Markers, are_spots: bool) -> tuple[Array, str]:
    """Ki-67 and BCL6 mark a germinal centre only in a B cell, and a spot holds other cells too."""
    own, both = markers.values["centre"], np.c_[markers.values["centre"], markers.values["dividing"]]
    if are_spots:
        can_tell = markers.is_counts and own.shape[1] >= lymphoid.LEAST_CENTRE_GENES
        found = lymphoid.centre_spots(own, markers.values["B"].sum(axis=1))
        return found * float(can_tell), markers.names("centre") * can_tell
    found = (both > 0).any(axis=1) if markers.is_counts else lymphoid.stained(both, scene.sections.codes)
    return found.astype(float), markers.names("centre", "dividing")
