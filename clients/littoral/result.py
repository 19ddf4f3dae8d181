"""A reference to uploaded data or to a result. Its contents are downloaded when first asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import UTC
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from littoral import exports
from littoral.contracts import JobSpec
from littoral.errors import NotFoundError, explained
from littoral.exports.ownership import published
from littoral.store.frozen_types import gives_types, is_outdated
from littoral.store.lineage import parameters_of
from littoral.store.stored import Stored
from littoral.store.view import Step, View
from littoral.transport.transfer import Transfers
from littoral.v1.catalog_pb2 import Artifact
from littoral.v1.jobs import JOBS

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.figure import Figure

STATES = {
    Artifact.STATE_UNSPECIFIED: "stored",
    Artifact.STATE_UNFINISHED: "unfinished",
    Artifact.STATE_DAMAGED: "damaged",
}


def input_notes(transfers: Transfers, job: JobSpec, parameters: dict[str, Any]) -> dict[str, list[str]]:
    """What the readers chose for each input of a request."""
    given = {field.name: parameters.get(field.name) for field in job.fields if field.type == "reference"}
    ids = {name: [value] if isinstance(value, str) else value for name, value in given.items() if value}
    notes = {name: [note for each in ids[name] for note in transfers.reading_notes(each)] for name in ids}
    return {name: found for name, found in notes.items() if found}


class Result:
    """`columns`, `matrices` and `tables` hold what this step added; `result[name]` also looks in its sources."""

    def __init__(self, transfers: Transfers, artifact: Artifact, run: Callable[..., Result]) -> None:
        self.id, self.kind = artifact.id, artifact.kind
        self._transfers = transfers
        self._artifact, self._run = artifact, run

    def __repr__(self) -> str:
        size = f", {self._artifact.rows:,} rows × {self._artifact.genes:,} genes" if self._artifact.rows else ""
        return f"<Result {self.id}: {self.kind}{size}>"

    def describe(self) -> dict[str, Any]:
        """Its lineage and size. Downloads nothing."""
        artifact = self._artifact
        return {
            "id": artifact.id,
            "kind": artifact.kind,
            "state": STATES[artifact.state],
            "created": artifact.create_time.ToDatetime(UTC).isoformat(timespec="seconds"),
            "rows": artifact.rows,
            "genes": artifact.genes,
            "size_bytes": artifact.size_bytes,
            "parents": list(artifact.parents),
            "parameters": parameters_of(artifact),
            "format_version": artifact.format_version,
            "code_version": artifact.code_version,
            "device": artifact.device or None,
            "origin": artifact.origin.id or None,
            "for_report": artifact.for_report,
        }

    @cached_property
    def view(self) -> View:
        """This result with the data and the results that it adds to."""
        return self._transfers.view(self.id)

    @property
    def _stored(self) -> Stored:
        return self._transfers.open(self._artifact)

    @property
    def facts(self) -> dict[str, str | float | int | bool]:
        """Headline figures."""
        return dict(self._stored.facts)

    @property
    def notes(self) -> list[str]:
        """What to know before trusting it."""
        return list(self._stored.notes)

    @property
    def input_notes(self) -> dict[str, list[str]]:
        """What was chosen or set aside while reading each input, by the option's name."""
        if self.kind in JOBS and not self._artifact.origin.id:
            return input_notes(self._transfers, JOBS[self.kind], parameters_of(self._artifact))
        return {"source": self._transfers.reading_notes(self.id)}

    def summary(self) -> pd.DataFrame:
        """Each state's or cell type's share of the cells, its call, and its verdict with the reason."""
        from littoral.report.summary import summary

        return summary(self.view)

    @property
    def columns(self) -> pd.DataFrame:
        """Labels and numbers for each spot or cell, by id."""
        stored = self._stored
        names = stored.column_names if stored.has_dataset else stored.added_columns
        frame = pd.DataFrame({name: stored.column(name) for name in names})
        return frame.set_axis(stored.ids) if names else frame

    @property
    def matrices(self) -> dict[str, pd.DataFrame]:
        """Numeric tables with a row for each spot or cell, such as proportions."""
        return {name: self._stored.matrix(name).set_axis(self._stored.ids) for name in self._stored.matrix_names}

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: self._stored.table(name) for name in self._stored.table_names}

    def __getitem__(self, name: str) -> Any:
        """A matrix, a table or a column."""
        stored = self._stored
        if name in stored.matrix_names:
            return stored.matrix(name).set_axis(stored.ids)
        if name in stored.table_names:
            return stored.table(name)
        if name in stored.column_names:
            return stored.column(name).set_axis(stored.ids)
        return self._from_sources(name)

    def _from_sources(self, name: str) -> Any:
        view = self.view
        for names, read in (
            (view.matrix_names, view.matrix),
            (view.table_names, view.table),
            (view.column_names, view.column),
        ):
            if name in names:
                return read(name)
        known = ", ".join([*view.matrix_names, *view.table_names, *view.column_names])
        raise NotFoundError("UNKNOWN_NAME", f"This result holds nothing named {name!r}. It holds: {known}.")

    def to_anndata(self) -> AnnData:
        """Counts, images and every result in the chain, ready for scanpy and squidpy."""
        return exports.to_anndata(self.view)

    def export(self, path: str | Path, format: str | None = None, *, label: str | None = None) -> None:
        """Write it for another program. `littoral.exports.FORMATS` lists the formats; a suffix can choose one.

        `label` names the one labelling to write for a viewer.
        """
        exports.export(self.view, path, format, self._transfers.inputs_of(self.id), label)

    def export_model(self, path: str | Path, *, label: str | None = None) -> None:
        """Write the newest frozen model in the chain as one safetensors file.

        Cell types that were divided or corrected are learned again first. `label` names another column to learn.
        """
        with published(path, "model", self._transfers.inputs_of(self.id)) as draft:
            draft.write_bytes(self._model_file(label))

    def _model_file(self, label: str | None = None, step: Step | None = None) -> bytes:
        if label:
            return self._run("annotate", source=self.id, label=label, spillover=False)._stored.model_file()
        if gives_types(step := step or self.view.model_step()) and is_outdated(self.view):
            return self._run("annotate", source=self.id, model=self.id, spillover=False)._stored.model_file()
        return step.stored.model_file()

    def plot(self, name: str | Sequence[str] | None = None, *, files: Any = None, **options: Any) -> Figure:
        """A matplotlib figure of a chart, or of any genes, states, columns or labels; by default, the first chart.

        `options` are the fields of `littoral.plots.PlotOptions`, such as section, embedding, by, crop, highlight,
        outline, palette, stains and molecules. Molecules, and a crop's image at full resolution, come from the
        instrument's `files`: those that this connection read the data from, or a folder, store or sample sheet.
        """
        from littoral import plots
        from littoral.readers.originals import originals_for

        known = self._transfers.originals.get(self.view.history[0].id)
        with explained():
            return plots.figure(self.view, name, known if files is None else originals_for(self.view, files), **options)

    def figures(self) -> dict[str, Figure]:
        """Every chart, by title."""
        from littoral import plots

        return plots.figures(self.view)
