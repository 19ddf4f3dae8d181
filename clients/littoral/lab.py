"""The SDK's front door."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from google.longrunning import operations_pb2

from littoral import inputs, sources
from littoral.contracts import CHECK_ONLY_HEADER, DEFAULT_PROJECT, FOR_REPORT_HEADER
from littoral.errors import explained
from littoral.job import Job, result_of
from littoral.project import Project
from littoral.readers import ReadOptions
from littoral.result import Result, input_notes
from littoral.transport.connection import CATALOG, OPERATIONS, Connection
from littoral.transport.transfer import Transfers
from littoral.v1 import catalog_pb2
from littoral.v1.calls import Calls
from littoral.v1.jobs import JOBS

if TYPE_CHECKING:
    from littoral.inputs import DataInput, Located, TableInput
    from littoral.study import Study


def connect(
    address: str | None = None, *, project: str | None = None, token: str | None = None, home: str | Path | None = None
) -> Lab:
    """Reach the services, or start them inside this process when there is no address.

    Args:
        address: HOST:PORT of a server. Default: LITTORAL_ADDRESS. Anything beyond this machine uses TLS.
        project: Whose data and jobs to use. Default: LITTORAL_PROJECT, or "default".
        token: Default: LITTORAL_TOKEN, or the one that `littoral login` saved.
        home: The embedded store's folder. Default: LITTORAL_HOME, or the user's data folder.
    """
    with explained():
        connection = Connection(
            address or os.environ.get("LITTORAL_ADDRESS") or None,
            project or os.environ.get("LITTORAL_PROJECT") or DEFAULT_PROJECT,
            token or os.environ.get("LITTORAL_TOKEN"),
            Path(home).expanduser().absolute() if home else None,
        )
        return Lab(connection)


class Submit(Calls[Job]):
    """Each analysis in the form that returns a job at once."""

    def __init__(self, transfers: Transfers, requests: inputs.Requests) -> None:
        self._transfers, self._requests = transfers, requests

    def _call(self, name: str, /, **arguments: Any) -> Job:
        return self._submit(name, arguments)

    def _for_report(self, name: str, /, **arguments: Any) -> Job:
        return self._submit(name, arguments, (FOR_REPORT_HEADER, "1"))

    def _submit(self, name: str, arguments: dict[str, Any], *headers: tuple[str, str]) -> Job:
        job = JOBS[name]
        request = self._requests.build(job, arguments)
        operation = self._transfers.connection.call(job.service, request, operations_pb2.Operation, *headers)
        return Job(self._transfers, operation)


class Lab(Calls[Result]):
    """Each analysis blocks and shows its progress. `lab.submit` has the same methods, returning jobs."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._transfers = Transfers(connection)
        self._requests = inputs.Requests(self._transfers)
        self.submit = Submit(self._transfers, self._requests)
        self.project = Project(connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """A server's jobs carry on. Embedded ones pause, and resume when they are next asked for."""
        self._connection.close()

    def _call(self, name: str, /, **arguments: Any) -> Result:
        return self.submit._call(name, **arguments).wait()

    def study(
        self,
        source: DataInput,
        *,
        markers: TableInput | None = None,
        reference: DataInput | None = None,
        label: str | None = None,
        rows: Literal["spots", "cells"] | None = None,
        tumour_states: Sequence[str] | None = None,
        gene_positions: TableInput | None = None,
        group: str | None = None,
        control: str | None = None,
        patient: str | None = None,
        seed: int | None = None,
        report: str | Path | None = None,
    ) -> Study:
        """Run a whole study of spots or cells. A step that does not apply is skipped, and `steps` says why.

        Args:
            source: One section, or a sample sheet.
            markers: Marker genes of each state or type: a file, or the name of a built-in set.
            reference: Labelled single cells, or a table of mean profiles, in place of markers.
            label: The reference's column of labels. By default cell_type.
            rows: What a row of the data is. By default the data say.
            tumour_states: The states that are tumour. By default as in `find_regions`.
            gene_positions: Each gene's chromosome and start, for copy number.
            group: The column of groups to compare. By default group, if there is one.
            control: The group that others are compared with. By default the first.
            patient: The column of patients. Give section if each section is a different patient.
            seed: Seeds every random choice.
            report: Where to write the report, if anywhere.
        """
        options = locals().copy()
        from littoral.exports.ownership import check_target
        from littoral.study import run_study

        if report:
            check_target(report, "report")
        inputs.require_unedited(JOBS["check_quality"], source)
        study = run_study(self.submit._call, self.upload(source), options)
        if report:
            self.report(study, report)
        return study

    def check(self, analysis: str, /, **arguments: Any) -> dict[str, Any]:
        """Upload and check the inputs of an analysis, such as "deconvolve", without running it."""
        job = JOBS[analysis]
        request = self._requests.build(job, arguments)
        operation = self._connection.call(job.service, request, operations_pb2.Operation, (CHECK_ONLY_HEADER, "1"))
        notes = input_notes(self._transfers, job, job.parameters(request))
        return {"job": operation.name, "is_stored": operation.done, "input_notes": notes}

    def upload(self, source: DataInput, **options: Any) -> Result:
        """Store a sample sheet's sections, a vendor folder, an .h5ad or an AnnData, which is never changed.

        `options` are the fields of `littoral.readers.ReadOptions`. Content that is already stored is not sent again,
        and a damaged copy is repaired. An --out folder or an export comes with its results, edited or not.
        """
        return result_of(self._transfers, sources.store(self._transfers, "data", source, ReadOptions(**options)))

    def import_model(self, path: str | Path) -> Result:
        """Store a file from `Result.export_model`. It is checked, and never executed."""
        return result_of(self._transfers, sources.upload(self._transfers, "model", path))

    def get(self, located: Located) -> Result:
        """Data or a result, by its id, its --out folder or its export. Those are stored if they are not yet."""
        known = sources.stored_id(located)
        found = None if known else sources.result_in(self._transfers, located)
        return result_of(self._transfers, found or self._transfers.describe(known or str(located)))

    def list(self, *, unusable: bool = False) -> Sequence[Result]:
        """The project's data and results, oldest first. `unusable` adds unfinished uploads and damaged records."""
        request, found = catalog_pb2.ListArtifactsRequest(show_unusable=unusable), []
        while True:
            page = self._connection.call(CATALOG, request, catalog_pb2.ListArtifactsResponse)
            found += [*page.artifacts]
            if not page.next_page_token:
                found.sort(key=lambda artifact: artifact.create_time.ToNanoseconds())
                return [result_of(self._transfers, artifact) for artifact in found]
            request.page_token = page.next_page_token

    def delete(self, located: DataInput, *, with_results: bool = False) -> Sequence[str]:
        """Erase it from the store for good, and return the ids erased. No file of yours is touched.

        It is refused while results depend on it, unless they go too.
        """
        request = catalog_pb2.DeleteArtifactRequest(id=sources.identify(self._transfers, located))
        request.with_results = with_results
        erased = self._connection.call(CATALOG, request, catalog_pb2.DeleteArtifactResponse).ids
        for artifact_id in erased:
            self._transfers.forget(artifact_id)
        return [*erased]

    def job(self, job_id: str) -> Job:
        """Find a job again, from any process."""
        request = operations_pb2.GetOperationRequest(name=job_id)
        return Job(self._transfers, self._connection.call(OPERATIONS, request, operations_pb2.Operation))

    def jobs(self) -> Sequence[Job]:
        """The project's unfinished jobs."""
        request, found = operations_pb2.ListOperationsRequest(), []
        while True:
            page = self._connection.call(OPERATIONS, request, operations_pb2.ListOperationsResponse)
            found += [Job(self._transfers, operation) for operation in page.operations]
            if not page.next_page_token:
                return found
            request.page_token = page.next_page_token

    def report(
        self,
        results: Result | Sequence[Result],
        path: str | Path,
        *,
        genes: str | Sequence[str] = (),
        columns: str | Sequence[str] = (),
    ) -> Path:
        """Write one offline page about these results and everything that they were computed from.

        `genes` are mapped beside those that the page chooses. `columns` are shown although they describe patients or
        sections: the page otherwise leaves such columns out, unless an analysis names them.
        """
        from littoral.plots.options import listed
        from littoral.report import write_report
        from littoral.study import Study

        results = [results] if isinstance(results, Result) else results
        skipped = {step: why for each in results if isinstance(each, Study) for step, why in each.skipped.items()}
        write_report([each.view for each in results], Path(path), listed(genes), listed(columns), skipped)
        return Path(path)
