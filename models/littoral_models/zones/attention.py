"""Graph attention over averaged evidence for each zone. No fit trains it, but users' saved models hold it."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F

from littoral_models.genes.projection import Projection
from littoral_models.model_files import ModelArrays, damaged_model
from littoral_models.monitor import Monitor
from littoral_models.numerics.arrays import Array, Arrays, Sparse
from littoral_models.numerics.weights import best_device, load_weights, weights_of
from littoral_models.zones.layout import Layout, Tissue, averages, averaging
from littoral_models.zones.model import ATTENTION, Embedded
from littoral_models.zones.scale import MOST_HOPS, doubling
from littoral_models.zones.sparrow.network import Graph, Shape, ZoneNetwork, neighbour_table
from littoral_models.zones.states import MOST_COMPONENTS, MOST_STATES, align_batches, named_batches, state_memberships


class ResidualNetwork(ZoneNetwork):
    """The inputs are evidence for each zone, in runs of `zones`, and the layers add a correction to their blend."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(replace(shape, inputs=shape.widths[0]))
        self.stem = nn.Linear(shape.inputs, shape.widths[0])
        self.blend = nn.Parameter(torch.zeros(shape.inputs // shape.zones, 1))

    def forward(
        self, inputs: Tensor, graph: Graph, dropout: float = 0.0, generator: torch.Generator | None = None
    ) -> Tensor:
        hidden = F.elu(self.stem(inputs))
        for layer in self.layers:
            hidden = hidden + F.elu(layer(hidden, graph))
        logits: Tensor = self.head(hidden) + (inputs.view(len(inputs), -1, self.shape.zones) * self.blend).sum(1)
        return logits


@dataclass(frozen=True)
class AttentionLabeller:
    method: ClassVar[str] = ATTENTION
    genes: tuple[str, ...]
    projection: Projection
    evidence: Arrays  # states, enrichment, directions and scales
    hops: int
    network: ResidualNetwork
    neighbours: int
    block_cells: int = 32_768

    @property
    def intensities(self) -> bool:
        return not self.projection.depth

    @property
    def zones(self) -> int:
        return self.network.shape.zones

    @property
    def reach(self) -> int:
        return doubling(self.hops)[-1] + len(self.network.layers)

    def embed(self, tissue: Tissue, columns: Array, layout: Layout, monitor: Monitor) -> Embedded:
        features = self.projection.project(tissue.counts, columns, monitor)[layout.rows]
        align_batches(features, batches := named_batches(tissue, layout), self.evidence["states"])
        return Embedded(features, batches)

    def scores(self, features: Array, graph: Sparse) -> tuple[Array, Array]:
        by_state = state_memberships(features, self.evidence["states"]) @ self.evidence["enrichment"]
        both = np.stack([np.log(np.maximum(by_state, 1e-6)), features @ self.evidence["directions"]], axis=1)
        evidence = ((both - both.mean(axis=2, keepdims=True)) * self.evidence["scales"]).reshape(len(features), -1)
        table = neighbour_table(graph, self.neighbours)
        nodes, places = np.nonzero(table >= 0)
        edges = sparse.csr_matrix((np.ones(len(nodes), np.float32), (nodes, table[nodes, places])), graph.shape)
        inputs = np.concatenate(averages(averaging(edges, with_self=False), evidence, doubling(self.hops)), axis=1)
        logits = self.network.logits(inputs, table)
        return logits, logits.argmax(axis=1)

    def to_arrays(self) -> Arrays:
        own = {f"evidence.{name}": values for name, values in self.evidence.items()} | {"hops": np.array(self.hops)}
        return own | self.projection.to_arrays() | weights_of(self.network, "network.")

    @classmethod
    def from_arrays(cls, stored: ModelArrays, genes: tuple[str, ...], neighbours: int) -> "AttentionLabeller":
        sizes = range(1, MOST_STATES + 1), range(1, MOST_COMPONENTS + 1)
        states, components = stored.numbers("evidence.states", *sizes).shape
        hops, shape = stored.count("hops", MOST_HOPS), Shape.from_arrays(stored, 0)
        if shape.widths[0] != shape.widths[1]:
            raise damaged_model("its layers do not fit together")
        shapes = {
            "states": (states, components),
            "enrichment": (states, shape.zones),
            "directions": (components, shape.zones),
            "scales": (2, 1),
        }
        evidence = {name: stored.numbers(f"evidence.{name}", *size) for name, size in shapes.items()}
        network = ResidualNetwork(replace(shape, inputs=2 * shape.zones * len(doubling(hops))))
        load_weights(network, stored.arrays, "network.")
        projection = Projection.from_arrays(stored, len(genes), components)
        return cls(genes, projection, evidence, hops, network.to(best_device()).eval(), neighbours)
