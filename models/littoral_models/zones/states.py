"""Cell states that all batches share, and the shift that lays a batch on them (equation 5).

States are many fine kinds of cell. They are told apart by direction, which depth hardly changes.
"""

import numpy as np

from littoral_models.monitor import Monitor
from littoral_models.numerics.arrays import Array, group_means, sample_rows
from littoral_models.numerics.k_means import k_means
from littoral_models.numerics.spatial import section_rows
from littoral_models.quality.seams.search import Seams, find_seams
from littoral_models.zones.layout import NO_COUNTS, Layout, Tissue
from littoral_models.zones.mixture import soften
from littoral_models.zones.sections import Design

CELLS_PER_STATE = 25
MOST_STATES, MOST_COMPONENTS, MOST_KINDS = 256, 128, 100_000  # in a model file
SHARPNESS = 15.0
ALIGNING_ROUNDS, ALIGNING_ROWS = 15, 3000
OFFSET_PRIOR = 10  # cells with no offset, which keep a tiny batch from being moved far


def directions(features: Array) -> Array:
    return np.asarray(features / np.sqrt(np.einsum("ij,ij->i", features, features) + 1e-24)[:, None])


def state_memberships(features: Array, states: Array) -> Array:
    """Cells × states."""
    return soften(SHARPNESS * directions(states) @ directions(features).T).T


def find_batches(tissue: Tissue, layout: Layout, monitor: Monitor) -> tuple[Array, Seams | None]:
    """Each node's batch: its section, divided by the user's batches and at seams."""
    batches = named_batches(tissue, layout)
    if tissue.is_divided or tissue.positions is None:
        return batches, None
    sections = np.where(layout.reasons == NO_COUNTS, -1, tissue.sections)
    seams = find_seams(
        tissue.counts, tissue.positions, sections, tissue.fields, intensities=tissue.intensities, monitor=monitor
    )
    return seams.split(layout.by_row(batches, -1))[layout.rows], seams


def named_batches(tissue: Tissue, layout: Layout) -> Array:
    within = 0 if tissue.batches is None else tissue.batches[layout.rows]
    return np.asarray(np.unique(layout.sections * (np.max(within) + 1) + within, return_inverse=True)[1])


def learn_states(features: Array, design: Design, most: int, rng: np.random.Generator) -> Array:
    """Each state's mean features, with the technical offsets taken out.

    Starting from centred batches keeps a batch from getting states of its own. The offsets are then refitted
    between cells of the same state, so that a true difference in make-up is given back.
    """
    rows = sample_rows(np.arange(len(features)), 4 * ALIGNING_ROWS, rng)
    features, design = features[rows], design.of(rows)
    aligned = features - design.technical(features, OFFSET_PRIOR)
    labels = k_means(directions(aligned), int(np.clip(len(rows) // CELLS_PER_STATE, 2, most)), rng)
    for _ in range(ALIGNING_ROUNDS):
        labels = np.unique(labels, return_inverse=True)[1]
        states = group_means(aligned, labels)
        aligned = features - design.technical(features - states[labels], OFFSET_PRIOR)
        labels = (aligned @ directions(states).T).argmax(axis=1)
    return states


def learn_kinds(features: Array, design: Design, states: Array) -> Array:
    """Kinds of section × 2 × components: each kind's mean once it lies on the states, and what that takes from it."""
    if not design.kinds.any():
        return np.zeros((1, 2, states.shape[1]), np.float32)
    offsets = np.array([_offset(features[rows], states) for rows in section_rows(design.batches)])[design.batches]
    return np.stack([group_means(each, design.kinds) for each in (features - offsets, design.biological(offsets))], 1)


def align_batches(features: Array, batches: Array, states: Array, kinds: Array | None = None) -> None:
    """Shift each batch, in place, so that its cells lie on the states as those of the nearest kind of section did.

    A later section is aligned the same way.
    """
    for rows in section_rows(batches):
        offset = _offset(features[rows], states)
        if kinds is not None:
            kind = ((features[rows].mean(axis=0) - offset - kinds[:, 0]) ** 2).sum(axis=1).argmin()
            offset = offset - kinds[kind, 1]
        features[rows] -= offset


def _offset(features: Array, states: Array) -> Array:
    cells, towards, fits = features[:: 1 + len(features) // ALIGNING_ROWS], directions(states).T, []
    # A batch may differ by its chemistry, which centring undoes, or by its make-up, which centring would hide.
    for offset in (cells.mean(axis=0), np.zeros_like(cells[0])):
        for _ in range(ALIGNING_ROUNDS):
            residuals = cells - states[((cells - offset) @ towards).argmax(axis=1)]
            offset = residuals.sum(axis=0) / (len(cells) + OFFSET_PRIOR)
        fits.append((float(((residuals - offset) ** 2).sum()), offset))
    return np.asarray(min(fits, key=lambda fit: fit[0])[1])
