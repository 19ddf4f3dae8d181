"""The default method: learn zones on a sample of tiles, then label everything. See docs/methods/zones.md."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from littoral_models.genes.intensities import ScaledIntensities, scale_intensities
from littoral_models.genes.projection import Projection
from littoral_models.model_files import ModelArrays, damaged_model
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Arrays, Counts, Sparse
from littoral_models.numerics.clustering import by_size
from littoral_models.zones import hierarchy
from littoral_models.zones.classifier import Classifier, fit_classifier
from littoral_models.zones.consensus import consensus, fit_ensemble
from littoral_models.zones.familiarity import fit_familiarity, zone_means
from littoral_models.zones.features import Sample, learn_projection, patterned_genes
from littoral_models.zones.layout import (
    CELLS_PER_ZONE,
    MOST_LEAVES,
    MOST_ZONES,
    Layout,
    Tissue,
    averaging,
    check_number,
    lay_out,
    require_occupied,
    unoccupied,
)
from littoral_models.zones.model import REGRESSION, Diagnostics, Embedded, Fit, ZoneModel
from littoral_models.zones.scale import MOST_HOPS, doubling, estimate_hops, hops_for
from littoral_models.zones.settings import DEFAULT, ZoneSettings
from littoral_models.zones.states import (
    MOST_COMPONENTS,
    MOST_STATES,
    align_batches,
    find_batches,
    learn_states,
    state_memberships,
)

LEARNING_TILE = 1000
FINEST = 16  # the most zones that are chosen, and the finest level unless more are asked for
SPARE_ZONES = 4  # mixtures start with at least so many more components, and merge them
SHUFFLED_MIXTURES = 3  # at each scale
BLOCK_CELLS = 65_536


@dataclass(frozen=True)
class DefaultLabeller:
    method: ClassVar[str] = REGRESSION
    genes: tuple[str, ...]
    projection: Projection
    states: Array
    hops: int
    classifier: Classifier
    leaf_classifier: Classifier
    parents: Array  # each leaf's zone
    staining: Array  # of each marker in the usual batch; empty where values are read as they are
    block_cells: int = BLOCK_CELLS

    @property
    def intensities(self) -> bool:
        return not self.projection.depth

    @property
    def zones(self) -> int:
        return len(self.classifier.bias)

    @property
    def reach(self) -> int:
        return doubling(self.hops)[-1]

    def embed(self, tissue: Tissue, columns: Array, layout: Layout, monitor: Monitor) -> Embedded:
        (batches, seams), scaled = find_batches(tissue, layout, monitor), None
        if len(self.staining):
            scaled = _scaled(tissue.counts, columns, layout.by_row(batches, -1), self.staining)
        features = self.projection.project(scaled or tissue.counts, columns, monitor)[layout.rows]
        align_batches(features, batches, self.states)
        return Embedded(features, batches, seams, scaled)

    def scores(self, features: Array, graph: Sparse) -> tuple[Array, Array]:
        inputs = features, state_memberships(features, self.states), averaging(graph), doubling(self.hops)
        logits = self.classifier.logits(*inputs)
        return logits, hierarchy.leaf_within(self.leaf_classifier.logits(*inputs), self.parents, logits.argmax(axis=1))

    def to_arrays(self) -> Arrays:
        own = {"states": self.states, "hops": np.array(self.hops), "parents": self.parents, "staining": self.staining}
        return (
            own
            | self.projection.to_arrays()
            | self.classifier.to_arrays("zones.")
            | self.leaf_classifier.to_arrays("leaves.")
        )

    @classmethod
    def from_arrays(cls, stored: ModelArrays, genes: tuple[str, ...]) -> "DefaultLabeller":
        states = stored.numbers("states", range(1, MOST_STATES + 1), range(1, MOST_COMPONENTS + 1))
        hops, parents = stored.count("hops", MOST_HOPS), stored.integers("parents", range(2, MOST_LEAVES + 1), least=0)
        zones = len(stored.numbers("zones.bias", range(2, MOST_ZONES + 1)))
        if not np.array_equal(np.unique(parents), np.arange(zones)):
            raise damaged_model("its finer zones do not fit its zones")
        classifier, leaf_classifier = (
            Classifier.from_arrays(stored, prefix, size, states, doubling(hops))
            for prefix, size in (("zones.", zones), ("leaves.", len(parents)))
        )
        projection = Projection.from_arrays(stored, len(genes), states.shape[1])
        staining = stored.numbers("staining", range(0, len(genes) + 1, len(genes)), least=0)
        return cls(genes, projection, states, hops, classifier, leaf_classifier, parents, staining)


def fit_zones(
    tissue: Tissue,
    zones: int | None = None,
    *,
    radius: float | None = None,
    settings: ZoneSettings = DEFAULT,
    seed: int = 0,
    monitor: Monitor = SILENT,
) -> Fit:
    """`radius` is the neighbourhood's, in the positions' unit. Left out, it is estimated, as is `zones`."""
    rng, layout = np.random.default_rng(seed), lay_out(tissue, settings.neighbours, monitor)
    check_number(zones, len(layout.rows))
    hop_length = layout.hop_length()
    given_hops = None if radius is None else hops_for(radius, hop_length)

    projection, tiles, states, staining, embedded = _embed(tissue, layout, settings, rng, monitor)

    monitor.report("Estimating the scale")
    nodes = layout.tiles(settings.learning_cells, LEARNING_TILE, rng)
    sample, average = embedded.features[nodes], averaging(layout.subgraph(nodes))
    memberships, hops = state_memberships(sample, states), given_hops or estimate_hops(sample, average, rng)
    finest = min(max(FINEST, (zones or 0) + SPARE_ZONES), len(nodes) // CELLS_PER_ZONE)
    ensemble = fit_ensemble(sample, memberships, average, hops, finest, settings, rng, monitor)
    choice = None
    if zones is None:
        # With a generator of its own, so that the choice does not change the fit.
        own, fewer = np.random.default_rng([seed, 1]), replace(settings, mixtures_per_scale=SHUFFLED_MIXTURES)
        order = own.permutation(len(nodes))
        shuffled = fit_ensemble(sample[order], memberships[order], average, hops, finest, fewer, own, monitor)
        zones, choice = hierarchy.choose_zones(ensemble, shuffled)

    inputs = sample, memberships, average, doubling(hops)
    classifier, labels = _train(inputs, by_size(consensus(ensemble.votes(zones), zones)), zones, settings, rng, monitor)
    monitor.report("Finding zones within zones")
    leaves, parents = hierarchy.draft_leaves(ensemble, labels, finest)
    leaf_classifier = fit_classifier(*inputs, leaves, settings, rng)
    held, leaves = np.unique(
        hierarchy.leaf_within(leaf_classifier.logits(*inputs), parents, labels), return_inverse=True
    )
    tree = hierarchy.build_tree(ensemble, leaves, parents[held])

    columns = tiles.columns
    genes = tuple(str(tissue.genes[column]) for column in columns)
    labeller = DefaultLabeller(
        genes, projection, states, hops, classifier, leaf_classifier.keeping(held), parents[held], staining
    )
    familiar = fit_familiarity(projection, tiles, layout, embedded.batches, zone_means(sample, labels), rng)
    model = ZoneModel(labeller, settings.neighbours, tree, familiar)
    zoning = model.label(layout, embedded, columns, monitor)
    stabilities = hierarchy.level_stabilities(ensemble, leaves, tree)
    return Fit(model, columns, zoning, Diagnostics(hop_length * hops**0.5, stabilities, choice))


def _embed(
    tissue: Tissue, layout: Layout, settings: ZoneSettings, rng: np.random.Generator, monitor: Monitor
) -> tuple[Projection, Sample, Array, Array, Embedded]:
    """The projection, the sample of its genes, the cell states, the usual staining, and the nodes' features."""
    batches, seams = find_batches(tissue, layout, monitor)
    scaled = scale_intensities(tissue.counts, layout.by_row(batches, -1)) if tissue.intensities else None
    tissue = replace(tissue, counts=scaled or tissue.counts)
    monitor.report("Choosing genes")
    tiles = Sample.draw(tissue, layout, rng)
    chosen = tiles.of_genes(patterned_genes(tiles, batches, tissue.intensities, settings.most_genes))
    staining = np.zeros(0, np.float32)
    if scaled:  # the unit is measured again on the chosen markers alone, as a frozen model will measure it
        staining = scaled.usual[chosen.columns]
        scaled = _scaled(scaled.intensities, chosen.columns, scaled.batches, staining)
    projection = learn_projection(chosen, batches, tissue.intensities, settings, rng)
    features = projection.project(scaled or tissue.counts, chosen.columns, monitor)[layout.rows]
    states = learn_states(features, batches, settings.states, rng)
    align_batches(features, batches, states)
    return projection, chosen, states, staining, Embedded(features, batches, seams, scaled)


def _scaled(intensities: Counts, columns: Array, batches: Array, staining: Array) -> ScaledIntensities:
    usual = np.zeros(intensities.shape[1])
    usual[columns[columns >= 0]] = staining[columns >= 0]
    return scale_intensities(intensities, batches, usual)


def _train(
    inputs: tuple[Array, Array, Sparse, list[int]],
    labels: Array,
    zones: int,
    settings: ZoneSettings,
    rng: np.random.Generator,
    monitor: Monitor,
) -> tuple[Classifier, Array]:
    """Each round learns from the last one's labels. A zone that the first round loses is not in the tissue."""
    require_occupied(labels, zones)
    trained: list[tuple[Classifier, Array]] = []
    for done in range(settings.training_rounds):
        monitor.report("Sharpening borders", done, settings.training_rounds)
        classifier = fit_classifier(*inputs, labels, settings, rng)
        labels = classifier.logits(*inputs).argmax(axis=1)
        if trained and unoccupied(labels, zones):
            break
        require_occupied(labels, zones)
        trained.append((classifier, labels))
    return trained[-1]
