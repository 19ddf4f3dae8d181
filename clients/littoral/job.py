"""Work that the services have accepted."""

import time
from dataclasses import dataclass

from google.longrunning import operations_pb2 as messages
from google.protobuf.empty_pb2 import Empty

from littoral.progress import Progress
from littoral.result import Result
from littoral.transport.connection import OPERATIONS
from littoral.transport.status import from_status
from littoral.transport.transfer import Transfers
from littoral.v1.catalog_pb2 import Artifact, JobProgress
from littoral.v1.jobs import JOBS

FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.25, 1.0


@dataclass(frozen=True)
class JobStatus:
    state: str  # waiting, running, done, cancelled or failed
    kind: str
    stage: str
    done: int
    total: int
    seconds_left: float | None


def status_of(operation: messages.Operation) -> JobStatus:
    progress = JobProgress()
    operation.metadata.Unpack(progress)
    state, stage = "running" if progress.started else "waiting", progress.stage
    if operation.HasField("error"):
        error = from_status(operation.error)
        state, stage = "cancelled" if error.status == "CANCELLED" else "failed", error.message
    elif operation.done:
        state = "done"
    left = progress.seconds_left if progress.HasField("seconds_left") else None
    return JobStatus(state, progress.kind, stage, progress.done, progress.total, left)


class Job:
    """It outlives this process: `lab.job(id)` finds it again. Its result has the same id."""

    def __init__(self, transfers: Transfers, operation: messages.Operation) -> None:
        self.id: str = operation.name
        self._transfers = transfers
        self._operation = operation

    def __repr__(self) -> str:
        return f"<Job {self.id}: {self.last_status.state}>"

    @property
    def last_status(self) -> JobStatus:
        """From the last answer, without asking the server again."""
        return status_of(self._operation)

    def status(self) -> JobStatus:
        self._ask(messages.GetOperationRequest(name=self.id))
        return self.last_status

    def _ask(self, request: messages.GetOperationRequest | messages.WaitOperationRequest) -> None:
        self._operation = self._transfers.connection.call(OPERATIONS, request, messages.Operation)

    def cancel(self) -> None:
        """Does nothing to a job that has ended. Submitting the request again starts it afresh."""
        self._transfers.connection.call(OPERATIONS, messages.CancelOperationRequest(name=self.id), Empty)

    def wait(self, timeout: float | None = None) -> Result:
        """Show progress until it ends. Raises its error, or TimeoutError while it carries on."""
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        pause = FIRST_WAIT_SECONDS
        kind = self.last_status.kind
        with Progress(JOBS[kind].command if kind in JOBS else "") as progress:
            while not self._operation.done:
                request = messages.WaitOperationRequest(name=self.id)
                request.timeout.FromNanoseconds(int(1e9 * max(0.001, min(pause, deadline - time.monotonic()))))
                self._ask(request)
                if self._operation.done:
                    break
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"Job {self.id} has not ended yet.")
                status = self.last_status
                progress.show(status.stage, status.done, status.total, status.seconds_left)
                pause = min(1.3 * pause, LONGEST_WAIT_SECONDS)
        if self._operation.HasField("error"):
            raise from_status(self._operation.error)
        artifact = Artifact.FromString(self._operation.response.value)
        self._transfers.remember(artifact)
        return result_of(self._transfers, artifact)


def result_of(transfers: Transfers, artifact: Artifact) -> Result:
    """A result can run a job of its own, on inputs that are already stored."""

    def run(name: str, **parameters: object) -> Result:
        job = JOBS[name]
        operation = transfers.connection.call(job.service, job.request(parameters), messages.Operation)
        return Job(transfers, operation).wait()

    return Result(transfers, artifact, run)
