"""Zones from graph attention over the cell model's embedding, which tissue and scRNA-seq share."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import sparse

from littoral_models.cells import published
from littoral_models.cells.model import PUBLISHED, CellModel, fit_embedding
from littoral_models.cells.reference import Reference, discriminating_genes
from littoral_models.cells.sample import draw_sample
from littoral_models.errors import InputError
from littoral_models.model_files import ModelArrays, damaged_model
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Arrays, Sparse
from littoral_models.numerics.weights import best_device, load_weights, weights_of
from littoral_models.zones.familiarity import fit_familiarity, zone_means
from littoral_models.zones.features import Sample, learn_projection, no_pattern, patterned_genes
from littoral_models.zones.layout import Layout, Tissue, check_number, lay_out, require_occupied
from littoral_models.zones.model import SPARROW, Embedded, Fit, ZoneModel
from littoral_models.zones.sections import Design
from littoral_models.zones.settings import DEFAULT
from littoral_models.zones.sparrow.network import MOST_WIDTH, Shape, ZoneNetwork, neighbour_table
from littoral_models.zones.sparrow.training import TILE, train_network

NEIGHBOURS = 7
# Without the depth and the platform given to its decoder, the embedding keeps tissue and scRNA-seq apart.
SHARED = replace(PUBLISHED, corrected=True)
LEARNING_CELLS = 100_000


@dataclass(frozen=True)
class SparrowLabeller:
    method: ClassVar[str] = SPARROW
    cells: CellModel
    network: ZoneNetwork
    neighbours: int
    intensities: bool = False
    block_cells: int = 32_768

    @property
    def genes(self) -> tuple[str, ...]:
        return self.cells.genes

    @property
    def zones(self) -> int:
        return self.network.shape.zones

    @property
    def reach(self) -> int:
        return len(self.network.layers)

    @property
    def is_shared(self) -> bool:
        """Whether the embedding learned from labelled scRNA-seq as well as from tissue."""
        return self.cells.network.shape.classes > 1

    def embed(self, tissue: Tissue, columns: Array, layout: Layout, monitor: Monitor) -> Embedded:
        monitor.report("Reading expression")
        return Embedded(self.cells.embed(tissue.counts, columns)[layout.rows], layout.sections)

    def scores(self, features: Array, graph: Sparse) -> tuple[Array, Array]:
        logits = self.network.logits(features, neighbour_table(graph, self.neighbours))
        return logits, logits.argmax(axis=1)

    def to_arrays(self) -> Arrays:
        return self.cells.to_arrays() | weights_of(self.network, "network.")

    @classmethod
    def from_arrays(cls, stored: ModelArrays, neighbours: int) -> "SparrowLabeller":
        cells = CellModel.from_arrays(stored.arrays)
        if cells.network.shape.latent > MOST_WIDTH:
            raise damaged_model("its embedding is too wide")
        network = ZoneNetwork(Shape.from_arrays(stored, cells.network.shape.latent))
        load_weights(network, stored.arrays, "network.")
        return cls(cells, network.to(best_device()).eval(), neighbours)


def fit_zones(
    tissue: Tissue, zones: int, reference: Reference | None = None, *, seed: int = 0, monitor: Monitor = SILENT
) -> Fit:
    """`reference` holds labelled scRNA-seq, with which the tissue then shares its embedding."""
    if tissue.intensities:
        raise InputError("WRONG_VALUES", "The published preset models counts, and these are intensities. Leave it out.")
    rng, layout = np.random.default_rng(seed), lay_out(tissue, NEIGHBOURS, monitor)
    check_number(zones, len(layout.rows))
    tiles = Sample.draw(tissue, layout, rng)
    if not patterned_genes(tiles, layout.sections, False, 1)[1]:
        raise no_pattern()
    cells, columns = fit_cell_model(tissue, tiles, reference, seed, monitor)
    latent = cells.embed(tissue.counts, columns)[layout.rows]

    nodes = layout.tiles(LEARNING_CELLS, TILE, rng)
    graph = layout.subgraph(nodes)
    network = train_network(latent[nodes], neighbour_table(graph, NEIGHBOURS), zones, seed, monitor)
    labeller = SparrowLabeller(cells, network, NEIGHBOURS)
    require_occupied(labels := labeller.scores(latent[nodes], graph)[1], zones)
    chosen = tiles.of_genes(columns)
    projection = learn_projection(chosen, Design.of_one_kind(layout.sections), False, DEFAULT, rng)
    familiar = fit_familiarity(projection, chosen, layout, layout.sections, zone_means(latent[nodes], labels), rng)
    model = ZoneModel(labeller, NEIGHBOURS, None, familiar)
    return Fit(model, columns, model.label(layout, Embedded(latent, layout.sections), columns, monitor))


def fit_cell_model(
    tissue: Tissue, tiles: Sample, reference: Reference | None, seed: int, monitor: Monitor
) -> tuple[CellModel, Array]:
    """Equations 1 to 3, and the positions of the model's genes."""
    sample, usable = tiles.counts, tiles.columns
    if reference is None:
        genes = [str(tissue.genes[column]) for column in usable.tolist()]
        cells, columns = fit_embedding(sample, genes, settings=PUBLISHED, seed=seed, monitor=monitor)
        return cells, usable[columns]
    # `discriminating_genes` wants the sample's columns where the tissue has them.
    sample = sample @ sparse.identity(len(tissue.genes), np.float32, "csr")[usable]
    reference, rows = discriminating_genes(reference, sample), np.arange(sample.shape[0])
    sample = draw_sample(sample, rows, reference.columns, np.random.default_rng(seed), monitor)
    names = tuple(str(tissue.genes[column]) for column in reference.columns)
    return published.from_reference(sample, names, reference, seed, monitor, SHARED).model, reference.columns
