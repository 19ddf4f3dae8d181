"""Each fault that `littoral doctor` knows, made for real. tests/cluster does so with PostgreSQL and MinIO."""

import json
import os
import urllib.error
import urllib.request

import pytest

import littoral
from littoral.errors import NotAllowedError
from littoral.v1.catalog_pb2 import Check, DiagnoseRequest, DiagnoseResponse
from littoral_services.doctor import diagnose
from littoral_services.doctor.erasure import check_erasure
from littoral_services.doctor.sign_in import known_mistake
from littoral_services.runtime.bucket import Bucket
from littoral_services.runtime.settings import Settings
from tests.s3 import PartialStore
from tests.servers import Authority, Provider, free_port, serving
from tests.small_data import small_section


@pytest.fixture
def authority(tmp_path, monkeypatch):
    made = Authority(tmp_path)
    monkeypatch.setenv("LITTORAL_CA_FILE", str(made.file))
    return made


@pytest.fixture
def store(authority, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with PartialStore(authority.context) as running:
        # Whatever a test unsets, no search for credentials leaves this server.
        for name, value in (running.env | {"AWS_METADATA_ENDPOINT": running.env["AWS_ENDPOINT"]}).items():
            monkeypatch.setenv(name, value)
        yield running
        running.shutdown()


def erasure(url="s3://littoral/ours"):
    check = check_erasure(Bucket(Settings(store_url=url), retries=0))
    return check.finding if check.outcome == Check.OUTCOME_OK else f"warning: {check.finding}"


def faults(**settings):
    """The finding and remedy of all that did not pass, by name."""
    checks = [check for check in diagnose(Settings(**settings)) if check.outcome != Check.OUTCOME_OK]
    assert all(check.remedy for check in checks)
    return {check.name: f"{check.finding} {check.remedy}" for check in checks}


def test_a_laptop_is_in_order_and_a_home_that_cannot_be_written_is_named(cli, tmp_path):
    found = json.loads(cli("doctor", "--json").stdout)
    assert found["ok"] and [each["name"] for each in found["checks"]][::2] == ["store", "database"]
    (tmp_path / "file").touch()
    refused = cli("doctor", home="file/home", check=False)
    assert refused.returncode == 2 and "Remedy: Set LITTORAL_HOME" in refused.stdout


def test_a_store_needs_no_bulk_deletion_but_must_honour_create_only_puts(store, monkeypatch, tmp_path):
    settings = {"home": tmp_path, "store_url": "s3://littoral/prefix"}
    assert faults(**settings) == {}
    store.ignores_conditions = True
    assert "If-None-Match" in faults(**settings)["create-only puts"]
    assert store.objects == {}
    monkeypatch.delenv("LITTORAL_CA_FILE")
    assert "LITTORAL_CA_FILE" in faults(**settings)["bucket"]
    monkeypatch.setenv("AWS_ENDPOINT", store.env["AWS_ENDPOINT"].replace("https", "http"))
    assert "AWS_ALLOW_HTTP" in faults(**settings)["bucket"]


def rule(scope, days=30, status="Enabled", more=""):
    expiry = f"<NoncurrentVersionExpiration><NoncurrentDays>{days}</NoncurrentDays>{more}</NoncurrentVersionExpiration>"
    return f"<Rule>{scope}<Status>{status}</Status>{expiry}</Rule>"


def test_only_a_rule_that_covers_every_old_version_assures_erasure(store):
    def judged(*rules, **where):
        namespace = 'xmlns="http://s3.amazonaws.com/doc/2006-03-01/"'
        store.settings["lifecycle"] = f"<LifecycleConfiguration {namespace}>{''.join(rules)}</LifecycleConfiguration>"
        return erasure(**where)

    store.settings["versioning"] = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>"
    assert "for ever" in erasure()
    tag = "<Tag><Key>a</Key><Value></Value></Tag>"
    for scope in [
        "<Filter/>",
        "<Prefix/>",
        "<Prefix>ours/</Prefix>",
        "<Filter><Prefix>ou</Prefix></Filter>",
        "<Filter>\n <And>\n <Prefix>ours/</Prefix>\n </And>\n</Filter>",
        "<Filter><Prefix/><And/><Tag><Key/><Value/></Tag></Filter>",
    ]:
        assert judged(rule(scope)) == "It keeps deleted data for 30 days.", scope
    for spares_some in [
        rule("<Prefix>logs/</Prefix>"),
        rule("<Prefix>logs/</Prefix><Filter/>"),
        rule("<Filter><Prefix>ours/one/</Prefix></Filter>"),
        rule(f"<Filter>{tag}</Filter>"),
        rule(f"<Filter><And><Prefix>ours/</Prefix>{tag}</And></Filter>"),
        rule("<Filter><ObjectSizeGreaterThan>1024</ObjectSizeGreaterThan></Filter>"),
        rule("<Filter><ObjectSizeLessThan>1024</ObjectSizeLessThan></Filter>"),
        rule("<Filter/>", status="Disabled"),
        rule("<Filter/>", more="<NewerNoncurrentVersions>1</NewerNoncurrentVersions>"),
        "<Rule><Filter/><Status>Enabled</Status><Expiration><Days>1</Days></Expiration></Rule>",
    ]:
        assert judged(spares_some).startswith("warning: It keeps old versions for ever"), spares_some
    assert "for ever" in judged(rule("<Prefix>/</Prefix>"), url="s3://littoral")
    assert "for 7 days" in judged(rule("<Filter/>", 90), rule("<Prefix>ours</Prefix>", 7))

    retention = "<Rule><DefaultRetention><Years>2</Years></DefaultRetention></Rule>"
    store.settings["object-lock"] = f"<ObjectLockConfiguration>{retention}</ObjectLockConfiguration>"
    assert erasure().startswith("warning: It locks each object for 730 days")
    for unclear in ("<ListBucketResult/>", "Welcome"):
        store.settings["versioning"] = unclear
        assert erasure().startswith("warning: It does not say")


def test_doctor_asks_where_the_services_do_with_their_role_and_authorities(store, monkeypatch, tmp_path):
    (tmp_path / "token").write_text("any")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT": f"https://127.0.0.1:{free_port()}",
        "AWS_ENDPOINT_URL_S3": f"{store.env['AWS_ENDPOINT']}/gateway",
        "AWS_DEFAULT_REGION": "eu-west-1",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{store.env['AWS_ENDPOINT']}/role",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(tmp_path / "token"),
    }.items():
        monkeypatch.setenv(name, value)
    assert faults(home=tmp_path, store_url="s3://littoral/a b/c") == {}
    path, signature = store.requests[-1]
    assert path == "/gateway/littoral?versioning=" and "Credential=role/" in signature and "/eu-west-1/" in signature


def test_the_store_and_the_role_are_both_reached_through_the_proxy(store, monkeypatch, tmp_path):
    (tmp_path / "token").write_text("any")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    closed = f"http://127.0.0.1:{free_port()}"
    with PartialStore(None) as proxy:
        for name, value in {
            "HTTP_PROXY": proxy.env["AWS_ENDPOINT"],
            "AWS_ENDPOINT": closed,
            "AWS_ALLOW_HTTP": "true",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{closed}/role",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(tmp_path / "token"),
        }.items():
            monkeypatch.setenv(name, value)
        assert erasure() == "It keeps none, so deleting erases."
        assert [path for path, _ in proxy.requests[-2:]] == [f"{closed}/role", f"{closed}/littoral?versioning="]
        proxy.shutdown()


def test_the_issuer_its_clock_and_the_registration(authority, monkeypatch, tmp_path):
    with Provider(authority.context) as provider:
        settings = {"home": tmp_path, "oidc_issuer": provider.issuer}
        assert faults(**settings) == {}
        assert f"calls itself {provider.issuer}," in faults(home=tmp_path, oidc_issuer=f"{provider.issuer}/")["issuer"]
        provider.skew, provider.refusal = -300, {"error": "invalid_client"}
        found = faults(**settings)
        assert "behind" in found["clock"] and "invalid_client" in found["sign-in"]
        monkeypatch.delenv("LITTORAL_CA_FILE")
        assert "not trusted" in faults(**settings)["issuer"]
        provider.shutdown()


@pytest.mark.parametrize(
    ("issuer", "scopes", "named"),
    [
        ("https://login.microsoftonline.com/TENANT/v2.0", "openid profile offline_access", "Microsoft Graph"),
        ("https://login.microsoftonline.com/TENANT/v2.0", "api://APPLICATION/access", None),
        ("https://login.microsoftonline.com/TENANT/v2.0", "api://littoral/access", "AADSTS90009"),
        ("https://login.microsoftonline.com/TENANT/v2.0", "littoral/access", None),
        ("https://example.okta.com", "openid", "org server"),
        ("https://example.okta.com/oauth2/default", "openid", None),
    ],
)
def test_settings_that_give_a_token_for_the_provider_itself(issuer, scopes, named):
    mistake = known_mistake(Settings(oidc_issuer=issuer, oidc_scopes=scopes))
    assert named in mistake.finding if named else mistake is None


def test_a_gpu_worker_without_a_gpu_takes_no_job_and_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    home, secret, metrics = tmp_path / "served", "s" * 24, f"127.0.0.1:{free_port()}"
    with (
        serving(home, "catalog", "zones", "--role=api", admin_token=secret) as api,
        serving(home, "zones", "--role=worker", f"--metrics={metrics}", require_gpu="true"),
    ):
        lab = littoral.connect(api.address, token=secret)
        job = lab.submit.find_zones(small_section(rows=300), zones=2)
        with pytest.raises(urllib.error.HTTPError, match="503"):
            urllib.request.urlopen(f"http://{metrics}/ready")
        monkeypatch.setenv("LITTORAL_TOKEN", secret)
        checks = json.loads(cli("doctor", "--address", api.address, "--json", check=False).stdout)["checks"]
        found = {each["name"]: each for each in checks if each["outcome"] == "failed"}
        unserved = {
            f"{name} {part}" for name in ("preprocessing", "deconvolution", "analytics") for part in ("API", "workers")
        }
        assert set(found) == {"zones workers", *unserved}
        assert "has no GPU" in found["zones workers"]["finding"] and "CUDA" in found["zones workers"]["remedy"]
        assert job.status().state == "waiting"

        of_one_project = littoral.connect(api.address, token=lab.project.create_token("own", "admin").secret)
        with pytest.raises(NotAllowedError, match="every project"):
            of_one_project._connection.call("littoral.v1.CatalogService", DiagnoseRequest(), DiagnoseResponse)
