"""`littoral doctor` with the settings of the chart's test pod, against PostgreSQL and MinIO."""

import json
import signal
import time

import pytest
from minio import Minio
from minio.commonconfig import Filter
from minio.lifecycleconfig import LifecycleConfig, NoncurrentVersionExpiration, Rule
from minio.versioningconfig import VersioningConfig

from littoral.errors import UnavailableError
from littoral.transport.connection import CATALOG
from littoral.v1.catalog_pb2 import ListArtifactsRequest, ListArtifactsResponse
from tests.cluster.processes import PATIENCE_SECONDS, answers, run
from tests.cluster.release import Pod, running
from tests.servers import until
from tests.small_data import small_section

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def release():
    """With a GPU pool that has no GPUs."""
    services = {"analytics": {"worker": {"replicas": 0}}, "inference": {"enabled": True}}
    values = {"gpu": {"enabled": True}, "autoscaling": {"enabled": True}, "services": services}
    with running(values | {"extraEnv": [{"name": "CUDA_VISIBLE_DEVICES", "value": ""}]}) as started:
        started.start("catalog-api")
        yield started


@pytest.fixture(scope="module")
def env(release):
    pod = Pod(release, "test", "doctor")
    return pod.env(pod.spec["containers"][0]) | {"LITTORAL_ADDRESS": ""}


@pytest.fixture
def doctor(env):
    def findings(**changes):
        done = run("littoral", "doctor", "--json", env=env | changes, check=False)
        assert env["AWS_SECRET_ACCESS_KEY"] not in done.stdout and "postgresql://littoral:" not in done.stdout
        checks = json.loads(done.stdout)["checks"]
        assert all(check["remedy"] or check["outcome"] == "ok" for check in checks)
        return {check["name"]: "{outcome}: {finding} {remedy}".format(**check) for check in checks}

    return findings


def test_each_wrong_setting_is_named_with_its_remedy(release, env, doctor):
    found, url = doctor(), env["LITTORAL_DATABASE_URL"]
    for name in ("bucket", "create-only puts", "bucket versions", "database", "schema"):
        assert found[name].startswith("ok"), found

    found = doctor(LITTORAL_STORE_URL="s3://missing", LITTORAL_DATABASE_URL=url.replace("/littoral?", "/postgres?"))
    assert "Create the bucket" in found["bucket"] and "littoral migrate" in found["schema"]
    found = doctor(AWS_SECRET_ACCESS_KEY="wrong", LITTORAL_DATABASE_URL=url.replace("@", "wrong@"))
    assert "store.existingSecret" in found["bucket"] and "database.existingSecret" in found["database"]
    found = doctor(AWS_ALLOW_HTTP="false", LITTORAL_DATABASE_URL=url.replace("=disable", "=require"))
    assert "AWS_ALLOW_HTTP" in found["bucket"] and "sslmode" in found["database"]
    release["minio"].stop()
    assert "networkPolicy.egress" in doctor()["bucket"]
    release.start("minio")


def test_a_bucket_that_keeps_versions_needs_a_rule_that_expires_them(env, doctor):
    keys = {"access_key": env["AWS_ACCESS_KEY_ID"], "secret_key": env["AWS_SECRET_ACCESS_KEY"]}
    client = Minio(env["AWS_ENDPOINT"].removeprefix("http://"), secure=False, **keys)
    client.make_bucket("versioned")
    client.set_bucket_versioning("versioned", VersioningConfig("Enabled"))
    expiry = NoncurrentVersionExpiration(noncurrent_days=30)
    rule = Rule("Enabled", rule_filter=Filter(prefix="ours/"), noncurrent_version_expiration=expiry)
    client.set_bucket_lifecycle("versioned", LifecycleConfig([rule]))
    assert "for 30 days" in doctor(LITTORAL_STORE_URL="s3://versioned/ours")["bucket versions"]
    assert "does not erase" in doctor(LITTORAL_STORE_URL="s3://versioned/other")["bucket versions"]


def test_workers_that_are_missing_asleep_or_without_their_gpu(release, doctor):
    release.start("analytics-api", "preprocessing-worker")
    blind = [release[name].start() for name in ("zones-worker", "inference-worker")]
    release.start("torchserve")
    until(lambda: all('"serving"' in worker.log.read_text() for worker in blind), PATIENCE_SECONDS)
    for worker in blind:
        probes = f"http://127.0.0.1:{worker.pod.port(9090)}"
        assert answers(f"{probes}/live") and not answers(f"{probes}/ready")

    found = doctor()
    assert found["preprocessing workers"].startswith("ok: 1 on cpu")
    assert found["deconvolution workers"].startswith("failed: None is alive")
    assert found["analytics workers"].startswith("warning: None runs until a job waits")
    assert all("has no GPU" in found[f"{name} workers"] for name in ("zones", "inference"))
    release.connect("asleep").submit.umap(small_section())
    release.sql("UPDATE dbos.workflow_status SET created_at = created_at - 3600000")
    assert "KEDA" in doctor()["analytics workers"]


def test_a_client_notices_a_connection_that_died_in_silence(release):
    lab = release.connect("silence")
    assert lab.list() == []
    release["proxy"].send(signal.SIGSTOP)
    try:
        began = time.monotonic()
        with pytest.raises(UnavailableError):
            lab._connection.call(CATALOG, ListArtifactsRequest(), ListArtifactsResponse, retry=False)
        assert time.monotonic() - began < 120
    finally:
        release["proxy"].send(signal.SIGCONT)
    assert lab.list() == []
