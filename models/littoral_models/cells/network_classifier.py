"""The variational autoencoder as a classifier, which the published preset trains."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from littoral_models.cells.calls import KIND, NETWORK, Calls, distinct_types, empty_calls, explained_rows, record_calls
from littoral_models.cells.model import CellModel
from littoral_models.genes.expression import row_totals
from littoral_models.genes.importance import attribution_table
from littoral_models.model_files import damaged_model
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Arrays, Counts, Sparse, sample_rows
from littoral_models.numerics.attribution import expected_gradients

EXPLAINED_CELLS, BACKGROUND_CELLS = 40, 1000


@dataclass(frozen=True)
class NetworkClassifier:
    model: CellModel
    classes: tuple[str, ...]  # one for each output; clusters of one type share its name

    @property
    def types(self) -> tuple[str, ...]:
        return distinct_types(self.classes)

    @property
    def genes(self) -> tuple[str, ...]:
        return self.model.genes

    @property
    def lineages(self) -> tuple[str, ...]:
        return ("",) * len(self.classes)

    def call(
        self, counts: Counts, columns: Array | None = None, monitor: Monitor = SILENT, *, judge: bool = False
    ) -> Calls:
        network, cells = self.model.network, counts.shape[0]
        calls = empty_calls(cells, network.shape.latent)
        for rows, block, features in self.model.read(counts, columns):
            monitor.report("Typing cells", rows.start, cells)
            with torch.no_grad():
                latent = network.encode(features)[0]
                chances = network.classify(features, latent).softmax(dim=1).cpu().numpy()
            record_calls(calls, rows, chances, self.classes, self.lineages)
            calls.totals[rows], calls.latent[rows] = row_totals(block), latent.cpu().numpy()
        return calls

    def explain(self, sample: Sparse, calls: Calls, seed: int) -> pd.DataFrame:
        """The genes behind each type, from cells over the model's genes and their calls."""
        rng = np.random.default_rng(seed)
        rows = explained_rows(calls.best, seed, EXPLAINED_CELLS)
        inputs = self.model.features(sample[rows])
        background = self.model.features(sample[sample_rows(np.arange(sample.shape[0]), BACKGROUND_CELLS, rng)])

        def contrasts(features: Tensor) -> Tensor:
            # What all logits share changes no call.
            logits: Tensor = self.model.network(features)
            return logits - logits.mean(dim=1, keepdim=True)

        outputs = torch.tensor(calls.classes[rows], dtype=torch.long, device=inputs.device)
        shares = expected_gradients(contrasts, inputs, background, outputs, seed=seed).cpu().numpy()
        above = (inputs - background.mean(dim=0)).cpu().numpy()
        return attribution_table(shares, above, calls.best[rows], self.types, self.model.genes, "cell_type")

    def to_arrays(self) -> Arrays:
        own = {"kind": np.array(KIND), "method": np.array(NETWORK), "classes": np.array(self.classes)}
        return own | self.model.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "NetworkClassifier":
        model, classes = CellModel.from_arrays(arrays), arrays.get("classes")
        if classes is None or classes.shape != (model.network.shape.classes,):
            raise damaged_model("the names of its types are missing or do not match its network")
        return cls(model, tuple(map(str, classes)))
