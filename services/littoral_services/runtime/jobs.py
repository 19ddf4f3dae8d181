"""Durable jobs on DBOS.

A job's id is its result's. DBOS never reuses a workflow id, so each try at a job is the workflow PROJECT.JOB.TRY.
The request itself stays in the bucket, which keeps users' text out of the database and lets a job outlive it.
"""

import base64
import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, WorkflowStatus
from google.longrunning.operations_pb2 import Operation
from google.rpc.status_pb2 import Status

from littoral.errors import CancelledError, ExhaustedError, LittoralError, NotFoundError
from littoral.store.lineage import request_of
from littoral.transport.status import to_status
from littoral.v1.catalog_pb2 import Artifact, JobProgress
from littoral.v1.jobs import JOBS
from littoral_services.runtime import metrics, requests
from littoral_services.runtime.artifacts import Artifacts, input_deleted
from littoral_services.runtime.database import with_timeouts
from littoral_services.runtime.executors import Executors
from littoral_services.runtime.failures import explain
from littoral_services.runtime.operations import finished, unfinished
from littoral_services.runtime.records import encode_record
from littoral_services.runtime.settings import Settings
from littoral_services.runtime.sharing import MOST_HELPERS, Parts
from littoral_services.runtime.torchserve import run_in_torchserve
from littoral_services.runtime.worker import JobMonitor, Stopped, assist_job, run_job

log = logging.getLogger(__name__)
APPLICATION = "littoral"
# Changing this would strand every running job.
APPLICATION_VERSION = "1"
WORKFLOW, ASSISTANCE = "job", "assistance"
INFERENCE = "inference"
ACTIVE = ["ENQUEUED", "PENDING"]
DEATHS_ALLOWED = 3
STORE_TRIES = 10
CANCELLED = CancelledError("CANCELLED", "The job was cancelled.")
KILLS_WORKERS = ExhaustedError(
    "KILLS_ITS_WORKER",
    "Each worker that took this job died, most likely for want of memory. Give workers more, or use fewer rows.",
)
list_tries = partial(DBOS.list_workflows, load_input=False, load_output=False)


class Jobs:
    """`works_on` names the services' queues. None makes a queue of this process's own, as embedded use needs."""

    def __init__(
        self, settings: Settings, engine: sa.Engine, project: Callable[[str], Artifacts], works_on: Sequence[str] | None
    ) -> None:
        self.settings = settings
        self.executors = Executors(engine, settings.heartbeat_timeout_seconds)
        self.own_queue = self.executors.own_id if works_on is None else None
        self.queues = [self.executors.own_id] if works_on is None else list(works_on)
        self.stopping = threading.Event()
        self.ended = threading.Condition()
        self.engine = engine
        self._project = project
        self._running = threading.Lock()
        self._launch()

    def _client(self) -> DBOSClient:
        url = self.settings.job_database_url
        return DBOSClient(
            system_database_url=url, application_name=APPLICATION, serializer=DBOSPortableJSONSerializer()
        )

    def _launch(self) -> None:
        DBOS(
            config={
                "name": APPLICATION,
                "application_version": APPLICATION_VERSION,
                "executor_id": self.executors.own_id,
                "system_database_url": with_timeouts(self.settings.job_database_url),
                "sys_db_pool_size": 5,
                "db_engine_kwargs": {"pool_pre_ping": True},
                "serializer": DBOSPortableJSONSerializer(),
                "run_migrations": False,
                # Stopping waits for this poller to wake, which by default adds up to a second to every command.
                "notification_listener_polling_interval_sec": 0.02,
                "log_level": "ERROR",
            }
        )

        @DBOS.step(name="run")
        def step(project: str, job_id: str, queue: str, submitted: float) -> str:
            return self._run(self._project(project), job_id, queue, submitted)

        @DBOS.workflow(name=WORKFLOW, max_recovery_attempts=DEATHS_ALLOWED)
        def workflow(project: str, job_id: str, queue: str, submitted: float) -> str:
            return step(project, job_id, queue, submitted)

        @DBOS.step(name="assist")
        def assisting_step(project: str, job_id: str, name: str, count: int) -> None:
            artifacts = self._project(project)
            self._assist(artifacts, job_id, Parts(artifacts, job_id, name, count))

        @DBOS.workflow(name=ASSISTANCE, max_recovery_attempts=1)
        def assisting_workflow(project: str, job_id: str, name: str, count: int) -> None:
            assisting_step(project, job_id, name, count)

        # Registered before the launch, or DBOS would take a second to notice them. Projects take turns.
        client = self._client()
        for queue in self.queues:
            client.register_queue(queue, worker_concurrency=1, partition_worker_concurrency=1, polling_interval_sec=0.1)
        client.destroy()
        self.executors.beat(self.queues)
        DBOS.listen_queues(self.queues)
        DBOS.launch()

    def _run(self, artifacts: Artifacts, job_id: str, queue: str, submitted: float) -> str:
        """Returns the failure, encoded, or nothing."""
        recruit = None if self.own_queue else partial(self._recruit, artifacts.project, job_id, queue)
        publish = partial(DBOS.set_event, "progress")
        monitor = JobMonitor(artifacts, job_id, publish, self.stopping, self.settings, recruit)
        # One job at a time across this process's queues: two that each use every core crawl.
        with self._running:
            if self.stopping.is_set():
                raise Stopped
            started = time.time()
            metrics.QUEUE_WAIT_SECONDS.labels(queue).observe(started - submitted)
            kind, failure = "unknown", None
            log.info("job started", extra={"job": job_id})
            try:
                monitor.report("Starting")
                draft = artifacts.find(job_id, "jobs")
                if artifacts.find(job_id) is None:
                    if draft is None:
                        raise input_deleted()
                    kind = draft.kind
                    self._work(draft, artifacts, queue, monitor)
            except Exception as error:
                failure = explain(error)
            artifacts.forget_job(job_id)
            code = failure.status if failure else "OK"
            metrics.JOBS.labels(kind, code).inc()
            metrics.JOB_SECONDS.labels(kind).observe(time.time() - started)
            log.info("job ended", extra={"job": job_id, "kind": kind, "code": code})
        with self.ended:
            self.ended.notify_all()
        return base64.b64encode(to_status(failure).SerializeToString()).decode() if failure else ""

    def _work(self, draft: Artifact, artifacts: Artifacts, queue: str, monitor: JobMonitor) -> None:
        """Starts again from its checkpoint if a shared store cuts an answer short, or stays away for long."""
        for tries_left in reversed(range(STORE_TRIES if self.settings.store_url else 1)):
            try:
                if queue == INFERENCE:
                    run_in_torchserve(self.settings.torchserve_port, artifacts.project, draft.id, monitor)
                else:
                    run_job(draft, artifacts, monitor)
                return
            except Exception as error:
                failure = explain(error)
                if failure.reason != "STORE_UNAVAILABLE" and artifacts.lacks_parents(draft):
                    raise input_deleted() from None
                if not tries_left or failure.reason != "STORE_UNAVAILABLE":
                    raise failure from None
                monitor.report("Waiting for the store")

    def _recruit(self, project: str, job_id: str, queue: str, sharing: Parts) -> None:
        # Through a client, since DBOS lets no step start a workflow. The ids are outside every project's own.
        client = self._client()
        for helper in range(min(sharing.count - 2, MOST_HELPERS)):
            options = _placed(ASSISTANCE, f"_{project}.{job_id}.{sharing.name}-{helper}", queue, project)
            client.enqueue(options, project, job_id, sharing.name, sharing.count)
        client.destroy()

    def _assist(self, artifacts: Artifacts, job_id: str, sharing: Parts) -> None:
        monitor = JobMonitor(artifacts, job_id, lambda progress: None, self.stopping, self.settings)
        with self._running:
            try:
                if (draft := artifacts.find(job_id, "jobs")) and (
                    done := assist_job(draft, artifacts, monitor, sharing)
                ):
                    log.info("assisted", extra={"job": job_id, "parts": done})
            except Exception as error:
                # The job's own worker does the part, and reports the failure if it recurs.
                log.warning("could not assist", extra={"job": job_id, "code": explain(error).status})

    def latest_try(self, artifacts: Artifacts, job_id: str) -> WorkflowStatus | None:
        tries = list_tries(workflow_id_prefix=f"{artifacts.project}.{job_id}.", load_output=True)
        return max(tries, key=_try_number, default=None)

    def submit(self, artifacts: Artifacts, draft: Artifact) -> Operation:
        latest = self.latest_try(artifacts, draft.id)
        if latest is not None and latest.status in ACTIVE:
            if self._is_stranded(latest):
                # Its request may have been lost since its process died.
                artifacts.bucket.put(artifacts.key("jobs", draft.id), encode_record(draft))
            return self.describe(artifacts, draft.id)
        limit = self.settings.quota_jobs
        if list_tries(workflow_id_prefix=f"{artifacts.project}.", status=ACTIVE, offset=limit - 1, limit=1):
            raise ExhaustedError("JOB_QUOTA", f"This project has {limit} unfinished jobs. Wait for some, or cancel.")
        artifacts.bucket.put(artifacts.key("jobs", draft.id), encode_record(draft))
        self._enqueue(artifacts, draft, latest)
        return unfinished(draft.id, JobProgress(kind=draft.kind, stage="Waiting for a worker"))

    def _queue_for(self, draft: Artifact) -> str:
        job = JOBS[draft.kind]
        is_apply = any(field.reads == "model" for field, _ in requests.references(job, request_of(draft)))
        is_network = job.served_by in ("deconvolution", "zones")
        return self.own_queue or (
            INFERENCE if self.settings.inference_pool and is_apply and is_network else job.served_by
        )

    def _enqueue(self, artifacts: Artifacts, draft: Artifact, previous: WorkflowStatus | None) -> None:
        """Concurrent callers pick the same number, and DBOS keeps only the first."""
        queue = self._queue_for(draft)
        number = _try_number(previous) + 1 if previous else 1
        options = _placed(WORKFLOW, f"{artifacts.project}.{draft.id}.{number}", queue, artifacts.project)
        label = "embedded" if self.own_queue else queue
        DBOS.enqueue_workflow_with_options(options, artifacts.project, draft.id, label, time.time())
        if queue in self.queues:
            DBOS.wake_queue(queue)

    def describe(self, artifacts: Artifacts, job_id: str, adopt: bool = True) -> Operation:
        """Where a job stands. Asking after one whose process has died is what starts it again."""
        # In the order in which a worker finishes, reversed, so that a job is never seen as neither here nor there.
        draft = artifacts.find(job_id, "jobs")
        latest = self.latest_try(artifacts, job_id)
        if result := artifacts.find(job_id):
            return finished(result)
        if latest is not None and latest.status not in ACTIVE:
            return Operation(name=job_id, done=True, error=_failure(latest))
        if draft is None and latest is None:
            raise NotFoundError("NOT_FOUND", f"Project {artifacts.project} has no job {job_id}.")
        progress = JobProgress(kind=draft.kind if draft else "", stage="Waiting for a worker")
        if adopt and (latest is None or self._is_stranded(latest)):
            if draft is not None:
                self._enqueue(artifacts, draft, latest)
            if latest is not None:
                DBOS.cancel_workflow(latest.workflow_id)
        elif latest is not None and latest.status == "PENDING":
            progress.MergeFrom(JobProgress(started=True, **DBOS.get_all_events(latest.workflow_id).get("progress", {})))
        return unfinished(job_id, progress)

    def describe_all(self, artifacts: Artifacts, job_ids: Sequence[str]) -> list[Operation]:
        operations = []
        for job_id in job_ids:
            with suppress(NotFoundError):
                operations.append(self.describe(artifacts, job_id, adopt=False))
        return operations

    def _is_stranded(self, attempt: WorkflowStatus) -> bool:
        """On a queue that nobody works on, and that this process would not have chosen."""
        is_shared = attempt.queue_name in (INFERENCE, *(job.served_by for job in JOBS.values()))
        if attempt.queue_name == self.own_queue or (is_shared and not self.own_queue):
            return False
        return not any(attempt.queue_name in queues for queues in self.executors.living().values())

    def cancel(self, artifacts: Artifacts, job_id: str) -> None:
        is_done = self.describe(artifacts, job_id, adopt=False).done
        if not is_done and (latest := self.latest_try(artifacts, job_id)):
            DBOS.cancel_workflow(latest.workflow_id)
        # A job that killed its workers has ended, yet had nobody to clear its request away.
        artifacts.forget_job(job_id)

    def stop(self) -> None:
        """Let the running job reach a checkpoint, then hand it back."""
        self.stopping.set()
        if self._running.acquire(timeout=self.settings.drain_seconds):
            self._running.release()
        own = partial(list_tries, name=WORKFLOW, executor_id=self.executors.own_id, status="PENDING")
        # A job whose result is stored has only to be marked done.
        for attempt in own():
            project, job_id, _ = attempt.workflow_id.split(".")
            deadline = time.monotonic() + 2
            while self._project(project).find(job_id, "jobs") is None and own() and time.monotonic() < deadline:
                time.sleep(0.01)
        DBOS.destroy(destroy_registry=True)
        client = self._client()
        if self.own_queue:
            client.delete_queue(self.own_queue)
        else:
            # Unlike recovery from a death, this does not count against the job.
            for attempt in client.list_workflows(executor_id=self.executors.own_id, status="PENDING"):
                place: Any = {"queue_name": attempt.queue_name, "queue_partition_key": attempt.queue_partition_key}
                client.resume_workflow(attempt.workflow_id, **place)
        client.destroy()
        self.executors.retire(older_than=time.time() - 7 * 86400)


def _placed(workflow: str, workflow_id: str, queue: str, project: str) -> EnqueueOptions:
    return {
        "workflow_name": workflow,
        "workflow_id": workflow_id,
        "queue_name": queue,
        "queue_partition_key": project,
        "app_version": APPLICATION_VERSION,
    }


def _try_number(attempt: WorkflowStatus) -> int:
    return int(attempt.workflow_id.rpartition(".")[2])


def _failure(attempt: WorkflowStatus) -> Any:
    if attempt.output:
        return Status.FromString(base64.b64decode(attempt.output))
    failures = {
        "SUCCESS": NotFoundError("NOT_FOUND", "This job's result has been deleted. Submit the request again."),
        "CANCELLED": CANCELLED,
        "MAX_RECOVERY_ATTEMPTS_EXCEEDED": KILLS_WORKERS,
    }
    return to_status(failures.get(attempt.status, LittoralError("INTERNAL", "The job failed. Submit it again.")))
