"""0.1.0's chart, services and client write data and leave jobs unfinished. Then today's take over."""

import json
import sys
from signal import SIGSTOP

import anndata as ad
import numpy as np
import pandas as pd
import pytest

from littoral_services.runtime.requests import code_version
from tests.cluster.processes import PATIENCE_SECONDS, run
from tests.cluster.release import APIS, WORKERS, running
from tests.conftest import ROOT
from tests.servers import until

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]
RELEASED = "b84d08b"
VALUES = {"heartbeatTimeoutSeconds": 6, "checkpointSeconds": 0.3}
WRITES = """
spots = lab.simulate_spots(spots=300)
cells = lab.simulate_cells(cells=1000, zones=2, layout="layers")
fit, types = lab.deconvolve(spots, markers=spots), lab.annotate(cells)
made = {"spots": spots, "cells": cells, "fit": fit, "types": types, "zones": lab.find_zones(types, zones=2)}
made["upload"] = lab.upload(cells.to_anndata()[::2].copy())
for name, result in made.items():
    result.export(f"{name}.h5ad")
lab.project.set_member("group:pathology", "viewer")
print(json.dumps({name: each.id for name, each in made.items()} | {"token": lab.project.create_token("ci").secret}))
"""
QUEUES = """
spots, cells, fit, types, zones = (lab.get(ids[name]) for name in ("spots", "cells", "fit", "types", "zones"))
submit = lab.submit
jobs = {
    # The default model could finish between its first checkpoint and the signal.
    "drained": submit.deconvolve(spots, markers=spots, preset="published"),
    "killed": submit.find_zones(cells, zones=3),
    "applied": submit.deconvolve(spots, model=fit),
    "expression": submit.state_expression(fit, list(spots["markers"]["gene"][:3])),
    "zoned": submit.find_zones(types, model=zones),
    "typed": submit.annotate(cells, reference=cells, label="true_cell_type"),
    "simulated": submit.simulate_spots(spots=200, sections=2, seed=2),
    "quality": submit.check_quality(cells),
    "audit": submit.audit_markers(spots, markers=spots),
    "score": submit.score_fit(fit),
    "hubs": submit.find_hubs(fit),
    "colocalisation": submit.colocalise(fit),
    "moran": submit.moran(fit),
    "contacts": submit.find_contacts(zones),
}
print(json.dumps({name: job.id for name, job in jobs.items()}))
"""
OPENS_A_NEW_RESULT = """
try:
    lab.job(ids["killed"]).wait()["zone"]
except littoral.errors.BadInputError as error:
    print(json.dumps(error.reason))
"""
# As 0.1.0's README has it.
CARRIES_ON = """
tissue = lab.simulate_spots(spots=300, seed=3)
tissue.export("tissue.h5ad")
tissue["markers"].to_csv("markers.csv", index=False)
fit = lab.deconvolve(tissue, markers=tissue["markers"])
hubs = lab.find_hubs(fit)
assert len(hubs.to_anndata().obsm["proportions"]) == 300
lab.report([hubs, lab.job(ids["killed"]).wait()], "report.html")
print(json.dumps(fit.id))
"""


@pytest.fixture
def released(tmp_path):
    archive = run("git", "archive", f"--output={tmp_path}/released.tar", RELEASED, cwd=ROOT, check=False)
    if archive.returncode:
        pytest.skip("this copy of the project lacks the history of 0.1.0")
    (folder := tmp_path / "released").mkdir()
    run("tar", "--extract", f"--file={tmp_path}/released.tar", cwd=folder)
    return folder


def test_an_upgrade_loses_nothing_and_tells_the_old_client_to_upgrade(released, tmp_path):
    with running(VALUES, released) as release:
        old = {"PYTHONPATH": release.code, "HOME": str(tmp_path), "LITTORAL_CA_FILE": str(release.authority)}
        old |= {"LITTORAL_ADDRESS": release.address, "LITTORAL_PROJECT": "study", "LITTORAL_TOKEN": release.token}

        def with_old_client(script, ids=None):
            start = f"import json, littoral; lab = littoral.connect(); ids = {ids!r}"
            start += f"; assert littoral.__file__.startswith({str(released)!r})"
            return json.loads(run(sys.executable, "-c", start + script, env=old, cwd=tmp_path).stdout)

        release.start(*APIS, *WORKERS[:3])
        ids = with_old_client(WRITES)
        old["LITTORAL_TOKEN"] = ids.pop("token")
        for name in WORKERS[:3]:
            release[name].stop()
        jobs = with_old_client(QUEUES, ids)
        checkpoints = release["minio"].pod.folder / "data/store/littoral/study/checkpoints"
        draining, dying = release["deconvolution-worker"], release["zones-worker/2"]
        for job, worker, end in (("drained", draining, draining.stop), ("killed", dying, lambda: dying.send(SIGSTOP))):
            worker.start()
            until(lambda job=job: any((checkpoints / jobs[job]).glob("*")), PATIENCE_SECONDS)
            end()
        states = {name: release.tries(job)[0][0] for name, job in jobs.items()}
        assert states == dict.fromkeys(jobs, "ENQUEUED") | {"killed": "PENDING"}
        audited = release.sql("SELECT * FROM littoral_audit ORDER BY sequence")

        # Today's workers migrate the schema and start while the old APIs still answer.
        old_apis = release.upgrade(VALUES, keeping=APIS)
        release.start(*WORKERS)
        assert with_old_client("\nprint(len(lab.list()))") >= len(ids)
        for api in old_apis:
            api.stop()
        # Only now, so that it is today's code that takes the job back.
        dying.kill()
        release.start(*APIS)

        lab = release.connect("study", old["LITTORAL_TOKEN"])
        finished = {name: lab.job(job).wait(PATIENCE_SECONDS) for name, job in jobs.items()}
        assert {result.describe()["code_version"] for result in finished.values()} == {code_version()}
        assert all(len(release.stores_of("study", job)) == 1 for job in jobs.values())
        assert lab.jobs() == [] and not release.keys("study/checkpoints")
        truth = lab.get(ids["spots"])["truth"]
        for name in ("drained", "applied"):
            assert finished[name]["proportions"].corrwith(truth).mean() > 0.8
        assert finished["killed"]["zone"].notna().all()
        # An option that 0.1.0 lacked has its default, not zero.
        assert finished["simulated"].describe()["parameters"]["patient_effect"] == 1

        for name, artifact in ids.items():
            assert lab.get(artifact).describe()["code_version"] != code_version()
            before, after = ad.read_h5ad(tmp_path / f"{name}.h5ad"), lab.get(artifact).to_anndata()
            assert (before.X != after.X).nnz == 0
            pd.testing.assert_frame_equal(after.obs[before.obs.columns].astype(object), before.obs.astype(object))
            for key, values in before.obsm.items():
                np.testing.assert_array_equal(after.obsm[key], values)
        assert release.sql("SELECT * FROM littoral_audit ORDER BY sequence")[: len(audited)] == audited
        assert release.connect("study").project.members().to_numpy().tolist() == [["group:pathology", "viewer"]]

        assert with_old_client(OPENS_A_NEW_RESULT, jobs) == "NEWER_FORMAT"
        new = {name: value for name, value in old.items() if name != "PYTHONPATH"}
        script = f"import json, littoral; lab = littoral.connect(); ids = {jobs!r}{CARRIES_ON}"
        fit = json.loads(run(sys.executable, "-c", script, env=new, cwd=tmp_path).stdout)
        assert lab.get(fit).describe()["code_version"] == code_version()
        for command in (
            ["deconvolve", "tissue.h5ad", "--markers=markers.csv"],
            ["annotate", "upload.h5ad"],
            ["zones", "upload.h5ad", "--zones=2"],
        ):
            run("littoral", *command, f"--out={command[0]}", env=new, cwd=tmp_path)
            assert "</html>" in (tmp_path / command[0] / "report.html").read_text()
        run("littoral", "delete", "deconvolve", "--with-results", env=new, cwd=tmp_path)
