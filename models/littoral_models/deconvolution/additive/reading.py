"""The one pass over every spot's counts. It leaves a few numbers a spot, and splits into parts for other workers."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache

import numpy as np

from littoral_models.deconvolution.additive.likelihood import Basis, Expansion, Parameters
from littoral_models.deconvolution.additive.settings import DEFAULTS, Settings
from littoral_models.deconvolution.checks.quality import fit_quality
from littoral_models.deconvolution.interface import OUTSIDE, Spots, statuses
from littoral_models.monitor import Monitor
from littoral_models.numerics.arrays import Array, Arrays, gather, runs
from littoral_models.numerics.device import DeviceArray, beside, to_device, to_host, torch_device
from littoral_models.numerics.parallel import in_threads

# On a CPU a step's arrays should stay in cache; a GPU wants them as large as they come.
CPU_VALUES, GPU_VALUES = 200_000, 100_000_000
CPU_ROWS, GPU_ROWS = 4096, 32_768


def spans(rows: int, width: int) -> Iterator[slice]:
    return runs(0, rows, max((GPU_VALUES if torch_device() else CPU_VALUES) // width, 256))


@dataclass(frozen=True)
class Reader:
    parameters: Parameters
    columns: Array  # as the panel's
    markers: Array  # marker lists × (modelled genes and the pooled rest): each gene's weight
    spots: Spots
    monitor: Monitor
    settings: Settings = DEFAULTS

    def to_arrays(self) -> Arrays:
        return vars(self.parameters) | {"columns": self.columns, "markers": self.markers}

    @staticmethod
    def from_arrays(arrays: Arrays, spots: Spots, monitor: Monitor) -> "Reader":
        parameters = Parameters(*(arrays[field.name] for field in fields(Parameters)))
        return Reader(parameters, arrays["columns"], arrays["markers"], spots, monitor)

    @cached_property
    def bounds(self) -> Array:
        """Where each part starts, and where the last ends. A part is a section, unless sections are interleaved."""
        changes = np.flatnonzero(np.diff(self.spots.sections)) + 1
        interleaved = len(changes) >= len(self.parameters.effects)
        return np.array([0, *([] if interleaved else changes), len(self.spots.sections)])

    def read_all(self) -> Arrays:
        parts = len(self.bounds) - 1
        if parts == 1:
            return self.read(0)
        whole = self._blank(self.bounds[-1])
        for part, arrays in self.monitor.spread(parts, self.read, self.to_arrays):
            for name, values in arrays.items():
                whole[name][self.bounds[part] : self.bounds[part + 1]] = values
        return whole

    def read(self, part: int) -> Arrays:
        """A row for each of the part's spots. Only "status" means anything for those that are not ANALYSED."""
        first, last = map(int, self.bounds[part : part + 2])
        kept, markers, width = self._blank(last - first), to_device(self.markers), self.markers.shape[1]
        basis_of = lru_cache(16)(lambda section: self.parameters.basis(section).on_device())

        def fill(rows: slice) -> int:
            block, sections = self.spots.counts[rows], self.spots.sections[rows]
            order = np.argsort(sections, kind="stable")
            block = block[order] if (np.diff(sections) < 0).any() else block
            for section, start, size in zip(*np.unique(sections[order], True, return_counts=True), strict=True):
                for span in spans(size, width):
                    chosen = slice(start + span.start, start + span.stop)
                    counts = gather(block, self.columns, width + 1, chosen)
                    found = self._read(to_device(counts[:, :-1].copy()), markers, basis_of(section))
                    for name, values in (found | {"status": statuses(counts)}).items():
                        kept[name][order[chosen] + rows.start - first] = to_host(values)
            return int(rows.stop)

        for done in in_threads(fill, runs(first, last, GPU_ROWS if torch_device() else CPU_ROWS)):
            self.monitor.report("Reading every spot", done, self.bounds[-1])
        if self.spots.in_tissue is not None:
            kept["status"][~self.spots.in_tissue[first:last]] = OUTSIDE
        return kept

    def _blank(self, rows: int) -> Arrays:
        states = len(self.parameters.profiles)
        widths = {"amounts": states, "precision": states * (states + 1) // 2, "shift": states, "quality": 2}
        widths |= {"scores": len(self.parameters.factors), "marker_counts": len(self.markers)}
        blank: Arrays = {name: np.empty((rows, width), np.float32) for name, width in widths.items()}
        return blank | {"status": np.empty(rows, np.int8)}

    def _read(self, counts: DeviceArray, markers: DeviceArray, basis: Basis) -> dict[str, DeviceArray]:
        scores = beside(np.zeros((len(counts), len(basis.factors)), np.float32), counts)
        expansion = Expansion(basis, counts, basis.first_amounts(counts, self.settings), scores, self.settings)
        expansion = expansion.improved()
        evidence, amounts = expansion.evidence, expansion.centre.T
        return {
            "amounts": amounts,
            "precision": evidence.precision.T,
            "shift": evidence.shift.T,
            "scores": expansion.scores(amounts.T).T,
            "quality": fit_quality(counts[:, :-1], expansion.mixture[:, :-1], basis.shares @ basis.profiles[:, :-1]),
            "marker_counts": counts @ markers.T,
        }
