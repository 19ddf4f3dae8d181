"""Run one job: call its handler, report its progress, keep its checkpoints and store its result."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from littoral.amending.frozen import carries_names
from littoral.errors import BadInputError
from littoral.places import Scratch
from littoral.store.files import listing_digest
from littoral.store.lineage import request_of
from littoral.store.output import Output
from littoral.store.placeholders import plain
from littoral.store.supersession import Footprint, amends, current_outputs
from littoral.store.upgrade import FORMAT_VERSION
from littoral.store.view import View
from littoral.store.writing import write_store
from littoral.v1.catalog_pb2 import Artifact
from littoral.v1.jobs import JOBS
from littoral.v1.options_pb2 import Reference
from littoral_models.monitor import Monitor
from littoral_models.numerics.arrays import Arrays
from littoral_services.runtime.artifacts import Artifacts
from littoral_services.runtime.context import Context, assistant_of, handler_of
from littoral_services.runtime.devices import DeviceWatch
from littoral_services.runtime.records import decode_checkpoint, encode_checkpoint
from littoral_services.runtime.requests import code_version, with_defaults
from littoral_services.runtime.resources import keep_to_budget
from littoral_services.runtime.screening import sees_all_rows
from littoral_services.runtime.settings import Settings
from littoral_services.runtime.sharing import Parts
from littoral_services.runtime.user_labels import with_names_of, with_users_labels
from littoral_services.shared.counts import with_counts_used

log = logging.getLogger(__name__)
REPORT_SECONDS = 0.25


class Stopped(BaseException):
    """This process is shutting down. Not an Exception, so that the job stays unfinished rather than failed."""


class JobMonitor(Monitor):
    """`publish` raises once the job is cancelled or taken over, which is what stops the work."""

    def __init__(
        self,
        artifacts: Artifacts,
        job_id: str,
        publish: Callable[[dict[str, Any]], None],
        stopping: threading.Event,
        settings: Settings,
        recruit: Callable[[Parts], None] | None = None,
    ) -> None:
        self._artifacts, self._job_id = artifacts, job_id
        self._bucket, self._folder = artifacts.bucket, artifacts.key("checkpoints", job_id)
        self._publish, self._stopping = publish, stopping
        self._settings, self._recruit = settings, recruit
        self._stage = ""
        self._stage_start = (0.0, 0)
        self._published = 0.0
        self._saved = self._offered = time.monotonic()

    def report(self, stage: str, done: int = 0, total: int = 0) -> None:
        now = time.monotonic()
        # Work that is offering checkpoints stops at its next one instead, and so loses nothing.
        if self._stopping.is_set() and now - self._offered > 2:
            raise Stopped
        if stage != self._stage or done < self._stage_start[1]:
            self._stage, self._stage_start = stage, (now, done)
        elif now - self._published < REPORT_SECONDS:
            return
        progress: dict[str, Any] = {"stage": stage, "done": int(done), "total": int(total)}
        began, done_before = self._stage_start
        if total >= done > done_before:
            progress["seconds_left"] = float((now - began) * (total - done) / (done - done_before))
        self._publish(progress)
        self._published = time.monotonic()

    def checkpoint(self, name: str, state: Callable[[], Arrays]) -> None:
        self._offered = time.monotonic()
        is_stopping = self._stopping.is_set()
        if is_stopping or self._offered - self._saved > self._settings.checkpoint_seconds:
            self._bucket.put(self._key(name), encode_checkpoint(state()))
            self._saved = time.monotonic()
        if is_stopping:
            raise Stopped

    def restore(self, name: str) -> Arrays | None:
        saved = decode_checkpoint(self._bucket.get(self._key(name)))
        if saved is None:
            return None
        log.info("resumed from a checkpoint", extra={"job": self._job_id})
        self._publish({"stage": f"Resuming from a checkpoint: {name}"})
        return saved

    def spread(
        self, parts: int, work: Callable[[int], Arrays], shared: Callable[[], Arrays]
    ) -> Iterator[tuple[int, Arrays]]:
        began, alone = time.monotonic(), super().spread(parts, work, shared)
        yield from islice(alone, 1)
        if (
            not self._recruit
            or parts < 3
            or (time.monotonic() - began) * (parts - 1) < self._settings.share_after_seconds
        ):
            yield from alone
            return
        sharing = Parts(self._artifacts, self._job_id, uuid.uuid4().hex[:12], parts)
        sharing.put("shared", shared())
        self._recruit(sharing)
        yield from sharing.lead(work, lambda: self.report("Waiting for other workers"))

    def _key(self, name: str) -> str:
        # Another release's state may have other shapes.
        return f"{self._folder}/{f'{code_version()} {name}'.encode().hex()[:240]}"


def _current_request(draft: Artifact) -> Any:
    """A job that an earlier release queued lacks the options that have been added since."""
    request = with_defaults(JOBS[draft.kind], request_of(draft))
    draft.request.Pack(request)
    return request


def run_job(draft: Artifact, artifacts: Artifacts, monitor: Monitor) -> Artifact:
    job, request, device = JOBS[draft.kind], _current_request(draft), DeviceWatch()
    handler, context = handler_of(job), Context(artifacts, monitor, all_rows=sees_all_rows(job))
    # An analysis of genes has the option, and its output says which counts it read.
    view = context.open(request.source) if hasattr(request, "spillover") else None
    if view:
        view.allows_spillover = request.spillover
    with keep_to_budget():
        output = handler(request, context)
    output = with_counts_used(output, view) if view else output
    if carries_names(context.applied_model):
        output = with_names_of(context.applied_model, output, context.open(request.source))
    if not output.names and output.dataset is None and output.kept_rows is None:
        raise BadInputError(
            "NOTHING_FOUND", plain(" ".join(output.notes)) or f"{draft.kind} found nothing in these data."
        )
    monitor.report("Storing the result")
    ids = None
    if output.dataset is not None:
        draft.source = ""
        draft.rows, draft.genes = output.dataset.counts.shape
    elif draft.source:
        source, screened = artifacts.get(draft.source), context.screened(Reference(id=draft.source))
        draft.rows, draft.genes = source.rows if output.kept_rows is None else len(output.kept_rows), source.genes
        draft.source_sha256 = listing_digest(source.files)
        ids, output = screened.whole.ids, screened.on_all_rows(output)
        if not sees_all_rows(job):
            output = with_users_labels(screened.whole, draft.kind, output, frozenset(screened.passed.reads))
        output = _placed_after(screened.passed, draft.kind, output)
    draft.format_version, draft.code_version, draft.device = FORMAT_VERSION, code_version(), device.used()
    with Scratch() as folder:
        write_store(folder / "result.zarr", output, ids)
        return artifacts.add(draft, folder / "result.zarr")


def _placed_after(view: View, kind: str, output: Output) -> Output:
    """Records what the output read, and says which other analyses' outputs it puts out of date."""
    if amends(kind):
        return output  # its handler says both
    chain, reads = [step.footprint for step in view.history], frozenset(view.reads)
    before, after = current_outputs(chain), current_outputs([*chain, Footprint(kind, output.names, reads)])
    outdated = dict.fromkeys(
        old.kind for old, had, has in zip(chain, before, after, strict=False) if had - has - output.names
    )
    outdated.pop(kind, None)
    note = f"This supersedes outputs of {', '.join(outdated)}. They remain in the earlier result, but not in this one."
    return replace(output, reads=reads, notes=(*output.notes, *[note] * bool(outdated)))


def assist_job(draft: Artifact, artifacts: Artifacts, monitor: Monitor, sharing: Parts) -> int:
    """Do parts of another worker's job, and return how many."""
    if (shared := sharing.get("shared")) is None:
        return 0
    assistant = assistant_of(JOBS[draft.kind])
    with keep_to_budget():
        return sharing.assist(assistant(_current_request(draft), Context(artifacts, monitor), shared))
