"""The default method: learn zones on a sample of tiles, then label everything. See docs/methods/zones.md."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from littoral_models.model_files import ModelArrays, damaged_model
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Arrays, Sparse
from littoral_models.numerics.clustering import by_size
from littoral_models.zones import hierarchy
from littoral_models.zones.classifier import Classifier, fit_classifier
from littoral_models.zones.consensus import consensus, fit_ensemble
from littoral_models.zones.embedding import Embedding, learn_embedding
from littoral_models.zones.familiarity import fit_familiarity, zone_means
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
from littoral_models.zones.neighbourhoods import Neighbourhoods
from littoral_models.zones.scale import MOST_HOPS, doubling, estimate_hops, hops_for
from littoral_models.zones.settings import DEFAULT, ZoneSettings
from littoral_models.zones.states import (
    state_memberships,
)

LEARNING_TILE = 1000
FINEST = 16  # the most zones that are chosen, and the finest level unless more are asked for
SPARE_ZONES = 4  # mixtures start with at least so many more components, and merge them
BLOCK_CELLS = 65_536


@dataclass(frozen=True)
class DefaultLabeller:
    method: ClassVar[str] = REGRESSION
    genes: tuple[str, ...]
    embedding: Embedding
    hops: int
    classifier: Classifier
    leaf_classifier: Classifier
    parents: Array  # each leaf's zone
    block_cells: int = BLOCK_CELLS

    @property
    def intensities(self) -> bool:
        return not self.embedding.projection.depth

    @property
    def zones(self) -> int:
        return len(self.classifier.bias)

    @property
    def reach(self) -> int:
        return doubling(self.hops)[-1]

    def embed(self, tissue: Tissue, columns: Array, layout: Layout, monitor: Monitor) -> Embedded:
        return self.embedding.embed(tissue, columns, layout, monitor)

    def scores(self, features: Array, graph: Sparse) -> tuple[Array, Array]:
        inputs = features, state_memberships(features, self.embedding.states), averaging(graph), doubling(self.hops)
        logits = self.classifier.logits(*inputs)
        return logits, hierarchy.leaf_within(self.leaf_classifier.logits(*inputs), self.parents, logits.argmax(axis=1))

    def to_arrays(self) -> Arrays:
        own = {"hops": np.array(self.hops), "parents": self.parents} | self.embedding.to_arrays()
        return own | self.classifier.to_arrays("zones.") | self.leaf_classifier.to_arrays("leaves.")

    @classmethod
    def from_arrays(cls, stored: ModelArrays, genes: tuple[str, ...]) -> "DefaultLabeller":
        embedding = Embedding.from_arrays(stored, len(genes))
        hops, parents = stored.count("hops", MOST_HOPS), stored.integers("parents", range(2, MOST_LEAVES + 1), least=0)
        zones = len(stored.numbers("zones.bias", range(2, MOST_ZONES + 1)))
        if not np.array_equal(np.unique(parents), np.arange(zones)):
            raise damaged_model("its finer zones do not fit its zones")
        classifier, leaf_classifier = (
            Classifier.from_arrays(stored, prefix, size, embedding.states, doubling(hops))
            for prefix, size in (("zones.", zones), ("leaves.", len(parents)))
        )
        return cls(genes, embedding, hops, classifier, leaf_classifier, parents)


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
    # The seed draws only the mixtures and classifiers, so that the features, the scale and the number stay the same.
    fixed, layout = np.random.default_rng(0), lay_out(tissue, settings.neighbours, monitor)
    check_number(zones, len(layout.rows))
    hop_length = layout.hop_length()
    given_hops = None if radius is None else hops_for(radius, hop_length)

    embedding, tiles, embedded = learn_embedding(tissue, layout, settings, fixed, monitor)

    monitor.report("Estimating the scale")
    nodes = layout.tiles(settings.learning_cells, LEARNING_TILE, fixed)
    sample = embedded.features[nodes]
    width = given_hops or estimate_hops(sample, layout.positions[nodes], layout.sections[nodes], settings)
    around = Neighbourhoods.of(sample, layout.subgraph(nodes), width, settings)
    memberships, hops = state_memberships(sample, embedding.states), max(round(width), 1)
    finest = min(max(FINEST, (zones or 0) + SPARE_ZONES), len(nodes) // CELLS_PER_ZONE)
    rng, choice = np.random.default_rng(seed), None
    ensemble = fit_ensemble(around, memberships, finest, rng, monitor)
    if zones is None:
        first = fit_ensemble(around, memberships, finest, np.random.default_rng(0), monitor) if seed else ensemble
        choice = hierarchy.rate_numbers(first, around)

    inputs = sample, memberships, around.average, doubling(hops)
    numbers = [zones or 0] if choice is None else choice.sort_values("merit", ascending=False)["zones"].tolist()
    for number in numbers:  # the best that leaves no zone empty
        classifier, labels = _train(inputs, by_size(consensus(ensemble.votes(number), number)), settings, rng, monitor)
        if not unoccupied(labels, number):
            break
    require_occupied(labels, number)
    monitor.report("Finding zones within zones")
    leaves, parents = hierarchy.draft_leaves(ensemble, labels, finest)
    leaf_classifier = fit_classifier(*inputs, leaves, settings, rng)
    held, leaves = np.unique(
        hierarchy.leaf_within(leaf_classifier.logits(*inputs), parents, labels), return_inverse=True
    )
    tree = hierarchy.build_tree(ensemble, leaves, parents[held])

    columns = tiles.columns
    genes = tuple(str(tissue.genes[column]) for column in columns)
    labeller = DefaultLabeller(genes, embedding, hops, classifier, leaf_classifier.keeping(held), parents[held])
    familiar = fit_familiarity(embedding.projection, tiles, layout, embedded.batches, zone_means(sample, labels), rng)
    model = ZoneModel(labeller, settings.neighbours, tree, familiar)
    zoning = model.label(layout, embedded, columns, monitor)
    stabilities = hierarchy.level_stabilities(ensemble, leaves, tree)
    return Fit(model, columns, zoning, Diagnostics(hop_length * width**0.5, stabilities, choice, len(embedding.kinds)))


def _train(
    inputs: tuple[Array, Array, Sparse, list[int]],
    labels: Array,
    settings: ZoneSettings,
    rng: np.random.Generator,
    monitor: Monitor,
) -> tuple[Classifier, Array]:
    """Each round learns from the last one's labels. A zone that the first round loses is not in the tissue."""
    zones = labels.max() + 1
    trained: list[tuple[Classifier, Array]] = []
    for done in range(settings.training_rounds):
        monitor.report("Sharpening borders", done, settings.training_rounds)
        classifier = fit_classifier(*inputs, labels, settings, rng)
        labels = classifier.logits(*inputs).argmax(axis=1)
        if trained and unoccupied(labels, zones):
            break
        trained.append((classifier, labels))
        if unoccupied(labels, zones):
            break
    return trained[-1]
