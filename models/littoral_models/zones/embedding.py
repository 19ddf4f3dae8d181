"""From a tissue's expression to a few features a cell, with the technical offsets taken out."""

from dataclasses import dataclass, replace

import numpy as np

from littoral_models.genes.intensities import ScaledIntensities, scale_intensities
from littoral_models.genes.projection import Projection
from littoral_models.model_files import ModelArrays
from littoral_models.monitor import Monitor
from littoral_models.numerics.arrays import Array, Arrays, Counts
from littoral_models.zones.features import Sample, learn_projection, no_pattern, patterned_genes, standardise
from littoral_models.zones.layout import Layout, Tissue
from littoral_models.zones.model import Embedded
from littoral_models.zones.sections import Design, differ_in_make_up, kinds_of_section
from littoral_models.zones.settings import ZoneSettings
from littoral_models.zones.states import (
    MOST_COMPONENTS,
    MOST_KINDS,
    MOST_STATES,
    align_batches,
    find_batches,
    learn_kinds,
    learn_states,
)


@dataclass(frozen=True)
class Embedding:
    projection: Projection
    states: Array
    kinds: Array  # see `learn_kinds`
    staining: Array  # of each marker in the usual batch; empty where values are read as they are

    def embed(self, tissue: Tissue, columns: Array, layout: Layout, monitor: Monitor) -> Embedded:
        (batches, seams), scaled = find_batches(tissue, layout, monitor), None
        if len(self.staining):
            scaled = _scaled(tissue.counts, columns, layout.by_row(batches, -1), self.staining)
        features = self.projection.project(scaled or tissue.counts, columns, monitor)[layout.rows]
        align_batches(features, batches, self.states, self.kinds)
        return Embedded(features, batches, seams, scaled)

    def to_arrays(self) -> Arrays:
        return {"states": self.states, "kinds": self.kinds, "staining": self.staining} | self.projection.to_arrays()

    @classmethod
    def from_arrays(cls, stored: ModelArrays, genes: int) -> "Embedding":
        states = stored.numbers("states", range(1, MOST_STATES + 1), range(1, MOST_COMPONENTS + 1))
        return cls(
            Projection.from_arrays(stored, genes, states.shape[1]),
            states,
            stored.numbers("kinds", range(1, MOST_KINDS + 1), 2, states.shape[1]),
            stored.numbers("staining", range(0, genes + 1, genes), least=0),
        )


def learn_embedding(
    tissue: Tissue, layout: Layout, settings: ZoneSettings, rng: np.random.Generator, monitor: Monitor
) -> tuple[Embedding, Sample, Embedded]:
    """The embedding, the sample of its genes, and what it makes of this tissue."""
    batches, seams = find_batches(tissue, layout, monitor)
    design = Design.of_one_kind(batches, None if tissue.batches is None else tissue.batches[layout.rows])
    scaled = scale_intensities(tissue.counts, layout.by_row(batches, -1)) if tissue.intensities else None
    monitor.report("Choosing genes")
    chosen = _choose_genes(replace(tissue, counts=scaled or tissue.counts), layout, design, settings, rng)
    staining = np.zeros(0, np.float32)
    if scaled:  # the unit is measured again on the chosen markers alone, as a frozen model will measure it
        staining = scaled.usual[chosen.columns]
        scaled = _scaled(tissue.counts, chosen.columns, scaled.batches, staining)

    def reduce(design: Design) -> tuple[Projection, Array]:
        projection = learn_projection(chosen, design, tissue.intensities, settings, rng)
        return projection, projection.project(scaled or tissue.counts, chosen.columns, monitor)[layout.rows]

    projection, features = reduce(design)
    design = replace(design, kinds=kinds_of_section(features, layout.positions, layout.sections, design))
    if design.kinds.any():  # the first axes left out most of what tells the kinds apart
        projection, features = reduce(design)
    states = learn_states(features, design, settings.states, rng)
    kinds = learn_kinds(features, design, states)
    align_batches(features, batches, states, kinds)
    return Embedding(projection, states, kinds, staining), chosen, Embedded(features, batches, seams, scaled)


def _choose_genes(
    tissue: Tissue, layout: Layout, design: Design, settings: ZoneSettings, rng: np.random.Generator
) -> Sample:
    """Refuses tissue that has no pattern, unless its sections are uniform cores of different make-up."""
    tiles = Sample.draw(tissue, layout, rng)
    columns, has_pattern = patterned_genes(tiles, design.batches, tissue.intensities, settings.most_genes)
    chosen, sections = tiles.of_genes(columns), layout.sections[tiles.nodes]
    if has_pattern or differ_in_make_up(standardise(chosen, tissue.intensities)[1], sections, design.of(tiles.nodes)):
        return chosen
    raise no_pattern()


def _scaled(intensities: Counts, columns: Array, batches: Array, staining: Array) -> ScaledIntensities:
    usual = np.zeros(intensities.shape[1])
    usual[columns[columns >= 0]] = staining[columns >= 0]
    return scale_intensities(intensities, batches, usual)
