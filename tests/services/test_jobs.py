"""Durability, with real processes and real signals."""

import json
import multiprocessing
import os
import re
import signal
import subprocess
from contextlib import contextmanager

import pandas as pd
import pytest

import littoral
from littoral.errors import BadInputError, CancelledError, ExhaustedError, NotFoundError
from tests.conftest import PROGRAMS
from tests.servers import serving, until
from tests.small_data import small_section


@pytest.fixture(scope="module")
def tissue(lab):
    return lab.simulate_cells(cells=30_000, zones=3, layout="layers")  # enough to be caught at work


@contextmanager
def training(lab, tissue, seed, out):
    """A command in another process on the same home, once its job is training."""
    command = [PROGRAMS / "littoral", "zones", tissue.id, "--zones=3", f"--seed={seed}", f"--out={out}", "--no-report"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        job_id = next(found[1] for line in process.stderr if (found := re.match(r"Job (\w+)", line)))
        until(lambda: lab.job(job_id).status().total > 1)
        yield process, job_id


def test_the_same_request_returns_the_stored_result(lab, tissue):
    first = lab.find_zones(tissue, zones=3)
    again = lab.submit.find_zones(tissue, zones=3, seed=0, preset="default")
    assert again.last_status.state == "done"
    assert again.wait().describe() == first.describe()
    assert lab.check("find_zones", source=tissue, zones=3, seed=1) != {"job": first.id, "is_stored": True}


def test_a_job_is_found_by_id_and_finished_after_its_process_is_killed(lab, tissue, tmp_path, run_cli):
    with training(lab, tissue, 11, tmp_path / "killed") as (process, job_id):
        process.kill()
    assert not (tmp_path / "killed").exists()
    zones = lab.job(job_id).wait()["zone"]

    tissue.export(tmp_path / "tissue.h5ad")
    run_cli("zones", "tissue.h5ad", "--zones=3", "--seed=11", "--out=undisturbed", "--no-report")
    assert list(pd.read_csv(tmp_path / "undisturbed/zones.csv")["zone"]) == list(zones)


def test_sigterm_is_worth_retrying_and_the_same_command_carries_on(lab, tmp_path):
    tissue = lab.simulate_cells(cells=120_000, zones=3, layout="layers")  # or the job may finish as it drains
    with training(lab, tissue, 12, tmp_path / "out") as (process, job_id):
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 75
    assert not (tmp_path / "out").exists()
    assert job_id in [job.id for job in lab.jobs()]
    assert lab.find_zones(tissue, zones=3, seed=12).id == job_id


def test_another_process_cancels_a_job_and_it_can_be_submitted_again(lab, tissue, tmp_path):
    with training(lab, tissue, 13, tmp_path / "out") as (process, job_id):
        lab.job(job_id).cancel()
        assert process.wait() == 130
    with pytest.raises(CancelledError):
        lab.job(job_id).wait()
    with pytest.raises(NotFoundError):
        lab.get(job_id)
    assert lab.find_zones(tissue, zones=3, seed=13).id == job_id


def test_a_job_outlives_the_job_database(lab, tissue, tmp_path):
    """As after a restart of the machine, or on another node that shares the home."""
    with training(lab, tissue, 14, tmp_path / "out") as (process, job_id):
        process.kill()
    command = [PROGRAMS / "littoral", "wait", job_id, "--out", tmp_path / "out", "--no-report"]
    subprocess.run(command, env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)
    assert len(pd.read_csv(tmp_path / "out/zones.csv")) == 30_000


def test_twenty_commands_at_once_on_a_new_home(tmp_path):
    for number in range(10):
        small_section(number).write_h5ad(tmp_path / f"{number}.h5ad")
    environment = os.environ | {"LITTORAL_HOME": str(tmp_path / "home")}
    command = [PROGRAMS / "littoral", "check-quality", "--no-report", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    processes = [
        subprocess.Popen([*command, f"{at % 10}.h5ad", f"--out={at}"], cwd=tmp_path, env=environment, **pipes)
        for at in range(20)
    ]
    outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0] * 20, outputs
    ids = [json.loads(stdout)["job"] for stdout, _ in outputs]
    assert ids[:10] == ids[10:]
    assert len(list((tmp_path / "home/store/default/data").iterdir())) == 20


def test_the_callers_forked_children_end_and_leave_the_services_running(lab, tissue):
    lab.find_zones(tissue, zones=3)
    child = multiprocessing.get_context("fork").Process(target=int, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
    assert len(lab.simulate_cells(cells=200, seed=77).columns) == 200


def test_bad_requests_are_refused_before_they_are_queued(lab, tissue):
    with pytest.raises(BadInputError, match="zones must be at least 2"):
        lab.submit.find_zones(tissue, zones=1)
    with pytest.raises(BadInputError, match="one of default, published"):
        lab.submit.find_zones(tissue, preset="best")
    with pytest.raises(BadInputError, match="whole number"):
        lab.submit.find_zones(tissue, zones=-2)
    with pytest.raises(BadInputError, match="must hold model"):
        lab.submit.find_zones(tissue, model=tissue)
    with pytest.raises(NotFoundError):
        lab.job("0" * 32)


def test_quotas_and_the_memory_estimate(tmp_path):
    limits = {"quota_jobs": 2, "quota_gib": 0.002, "worker_memory_gib": 0.59}
    with serving(tmp_path / "home", "catalog", "preprocessing", "--role=api", **limits) as server:
        lab = littoral.connect(server.address)
        waiting = [lab.submit.check_quality(small_section(seed)) for seed in range(2)]
        with pytest.raises(TimeoutError):
            waiting[0].wait(timeout=0.1)
        with pytest.raises(ExhaustedError, match="2 unfinished jobs"):
            lab.submit.check_quality(small_section(2))
        waiting[0].cancel()
        assert lab.submit.check_quality(small_section(2)).status().state == "waiting"
        with pytest.raises(ExhaustedError, match="larger quota"):
            lab.upload(small_section(rows=9000, genes=300))
        with pytest.raises(ExhaustedError, match=r"40,000 rows needs about 0\.6 GiB"):
            lab.submit.check_quality(small_section(rows=40_000, genes=3))
