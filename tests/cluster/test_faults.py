"""Real signals to real processes. Every accepted job must end with one result, equal to an undisturbed run's."""

import signal

import pandas as pd
import psycopg
import pytest

from littoral.errors import ExhaustedError, NotFoundError
from littoral_services.runtime.jobs import DEATHS_ALLOWED
from tests.cluster.processes import PATIENCE_SECONDS, run
from tests.cluster.release import running
from tests.cluster.uploads import upload_through_a_cut
from tests.servers import until
from tests.small_data import small_section

pytestmark = pytest.mark.cluster
TRAINING = {"zones": 3, "preset": "published"}  # only networks keep checkpoints
PAIR = ("zones-worker", "zones-worker/2")


@pytest.fixture(scope="module")
def tissue(lab):
    return lab.simulate_cells(cells=900, zones=3, layout="layers", genes=60).to_anndata()


@pytest.fixture(scope="module")
def undisturbed(lab, tissue):
    return lab.find_zones(tissue, **TRAINING).columns


@pytest.fixture(scope="module", autouse=True)
def _one_worker_afterwards(release):
    yield
    release[PAIR[1]].kill()


@pytest.fixture
def remote(release, project):
    release.start("catalog-api", "zones-api", *PAIR)
    with release.connect(project) as connected:
        yield connected


@pytest.fixture
def training(release, remote, project, tissue, undisturbed):
    """A job whose worker is held still just after a checkpoint, until the test lets it go. Then, its result."""
    job = remote.submit.find_zones(tissue, **TRAINING)
    checkpoints = release["minio"].pod.folder / f"data/store/littoral/{project}/checkpoints"
    until(lambda: any(checkpoints.glob("*/*")), PATIENCE_SECONDS)
    ((_, pid),) = release.tries(job.id)
    job.worker, job.peer = sorted((release[name] for name in PAIR), key=lambda worker: worker.pid != pid)
    job.worker.send(signal.SIGSTOP)
    with pytest.raises(NotFoundError):
        remote.get(job.id)
    yield job
    job.worker.send(signal.SIGCONT)


@pytest.fixture
def ends_once(release, remote, project, undisturbed):
    def check(job):
        pd.testing.assert_frame_equal(job.wait(PATIENCE_SECONDS).columns, undisturbed, atol=1e-4)
        until(lambda: [status for status, _ in release.tries(job.id)] == ["SUCCESS"])
        assert len(release.stores_of(project, job.id)) == 1
        assert not release.keys(f"{project}/checkpoints") + release.keys(f"{project}/jobs")

    return check


def times_logged(worker, words, job):
    return sum(words in line and job.id in line for line in worker.log.read_text().splitlines())


def resumed(worker, job):
    return times_logged(worker, "resumed", job)


def test_a_killed_workers_job_resumes_on_another(training, ends_once):
    training.worker.kill()
    ends_once(training)
    assert resumed(training.peer, training)


def test_a_drained_worker_hands_its_job_over(training, ends_once):
    training.worker.send(signal.SIGTERM)
    assert training.worker.stop(signal.SIGCONT) == 0
    ends_once(training)
    assert resumed(training.peer, training)


def test_a_silent_node_loses_its_job_and_does_no_harm_on_its_return(release, training, ends_once):
    release.sql("UPDATE littoral_executors SET host = 'another node' WHERE pid = %s", training.worker.pid)
    until(lambda: resumed(training.peer, training), PATIENCE_SECONDS)
    training.worker.send(signal.SIGCONT)
    training.wait(PATIENCE_SECONDS)
    training.worker.stop()
    ends_once(training)


def test_a_job_outlives_a_crash_of_the_database(release, training, ends_once):
    complaints = training.worker.log.read_text().count("upkeep failed")
    release["postgresql"].stop(signal.SIGQUIT)
    training.worker.send(signal.SIGCONT)
    until(lambda: training.worker.log.read_text().count("upkeep failed") > complaints)
    release.start("postgresql")
    ends_once(training)


def test_a_job_outlives_a_crash_of_the_store(release, training, ends_once):
    def heartbeats():
        return release.sql("SELECT max(seen) FROM littoral_executors WHERE pid = %s", training.worker.pid)[0][0]

    release["minio"].kill()
    before = heartbeats()
    training.worker.send(signal.SIGCONT)
    until(lambda: heartbeats() > before + 3)
    assert [status for status, _ in release.tries(training.id)] == ["PENDING"]
    release.start("minio")
    ends_once(training)


def test_a_job_that_keeps_killing_its_worker_fails_with_the_reason(release, remote, project, tissue):
    job, kills = remote.submit.find_zones(tissue, zones=3, preset="published"), dict.fromkeys(PAIR, 0)

    def has_ended():
        # Only a worker that began the work: the one that gives the job up also holds it as PENDING, for a moment.
        for name in PAIR:
            if times_logged(release[name].start(), "job started", job) > kills[name]:
                release[name].kill()
                kills[name] += 1
        assert sum(kills.values()) <= DEATHS_ALLOWED + 1
        return job.status().state not in ("waiting", "running")

    until(has_ended, (DEATHS_ALLOWED + 1) * PATIENCE_SECONDS)
    assert sum(kills.values()) == DEATHS_ALLOWED + 1
    with pytest.raises(ExhaustedError, match="Each worker that took this job died"):
        job.wait()
    assert not release.stores_of(project, job.id)
    job.cancel()
    assert remote.jobs() == []


def test_an_upload_resumes_after_its_api_process_is_killed(release, project):
    release.start("catalog-api")
    section = small_section(rows=12_000, genes=800)
    data, starts = upload_through_a_cut(release, project, section)
    assert starts[0] < 0.1 < starts[-1]
    assert len(release.stores_of(project, data.id)) == 1
    assert (release.connect(project).get(data.id).to_anndata().X != section.X).nnz == 0


def test_a_restore_opens_every_result_and_finishes_every_job(release, project, tmp_path):
    release.start("catalog-api", "preprocessing-api", "preprocessing-worker")
    before = release.connect(project)
    secret = before.project.create_token("nightly").secret
    results = [before.check_quality(small_section(seed)) for seed in range(3)]
    release["preprocessing-worker"].stop()
    waiting = before.submit.check_quality(small_section(3))

    # As docs/operations.md has it.
    run("pg_dump", "--format=custom", f"--file={tmp_path}/littoral.dump", release["postgresql"].url)
    release.rclone("sync", "store:littoral", tmp_path / "bucket", "--include=/*/{artifacts,jobs}/*")
    release.rclone("sync", "store:littoral", tmp_path / "bucket", "--include=/*/data/**")
    waiting.cancel()
    with running({}) as restored:
        run("pg_restore", "--no-owner", f"--dbname={restored['postgresql'].url}", tmp_path / "littoral.dump")
        restored.rclone("copy", tmp_path / "bucket", "store:littoral")
        restored.start("catalog-api", "preprocessing-worker")

        after = restored.connect(project, secret)
        assert len(after.job(waiting.id).wait(PATIENCE_SECONDS).columns) == 60
        earlier = [key.split("/") for key in release.keys("") if "/artifacts/" in key]
        for name in {name for name, *_ in earlier}:
            opened = {each.id for each in restored.connect(name).list() if each.facts is not None}
            assert opened >= {artifact for owner, _, artifact in earlier if owner == name}
        copies = [after.get(result.id).columns for result in results]
        with pytest.raises(psycopg.Error, match="append-only"):
            restored.sql("DELETE FROM littoral_audit")
    assert all(copy.equals(result.columns) for copy, result in zip(copies, results, strict=True))
