"""Tokens in the shapes that Entra ID, Keycloak and Okta document. tests/cluster signs in at a real OIDC server."""

import json
import os
import ssl
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

import littoral
from littoral.errors import BadInputError, NotAllowedError, NotSignedInError, UnavailableError
from littoral.transport import issuer, sign_in
from littoral.transport.trust import grpc_roots
from littoral_services.runtime import oidc
from littoral_services.runtime.oidc import Tokens
from littoral_services.runtime.settings import Settings
from tests.servers import Authority, Provider, serving

APPLICATION, PERSON = str(uuid.UUID(int=1)), str(uuid.UUID(int=2))
SCOPES = f"api://{APPLICATION}/access offline_access"


def group_ids(count):
    return [str(uuid.uuid5(uuid.NAMESPACE_OID, str(at))) for at in range(count)]


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def provider(authority):
    with Provider(authority.context) as running:
        yield running
        running.shutdown()


@pytest.fixture(scope="module")
def server(provider, authority, tmp_path_factory):
    settings = {"oidc_issuer": provider.issuer, "oidc_scopes": SCOPES, "ca_file": authority.file}
    admins = f"group:admins,group:{group_ids(150)[-1]}"
    with serving(tmp_path_factory.mktemp("server") / "home", "catalog", admins=admins, **settings) as running:
        yield running


@pytest.fixture(autouse=True)
def _trusting(authority, monkeypatch, tmp_path):
    monkeypatch.setenv("LITTORAL_CA_FILE", str(authority.file))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))


@pytest.mark.parametrize(
    ("settings", "claims", "user", "groups"),
    [
        pytest.param(
            {"oidc_audience": APPLICATION, "oidc_user_claim": "oid", "oidc_groups_claim": "groups, roles"},
            {"aud": APPLICATION, "ver": "2.0", "oid": PERSON, "groups": group_ids(2), "roles": ["Analyst"]},
            PERSON,
            {*group_ids(2), "Analyst"},
            id="entra",
        ),
        pytest.param(
            {},
            {"aud": ["littoral", "account"], "azp": "littoral", "groups": ["/pathology", "/visitors/admins"]},
            "ada",
            {"/pathology", "pathology", "/visitors/admins", "visitors/admins"},
            id="keycloak",
        ),
        pytest.param(
            {"oidc_groups_claim": "realm_access.roles,resource_access.littoral.roles"},
            {"realm_access": {"roles": ["analyst"]}, "resource_access": {"account": {"roles": ["admins"]}}},
            "ada",
            {"analyst"},
            id="keycloak-roles",
        ),
        pytest.param(
            {"oidc_audience": "api://default", "oidc_user_claim": "uid"},
            {"aud": "api://default", "ver": 1, "uid": "00u1", "scp": ["openid"], "groups": ["Everyone", "/admins"]},
            "00u1",
            {"Everyone", "/admins"},
            id="okta",
        ),
        pytest.param({"oidc_groups_claim": "a.b"}, {"a.b": "Lab 2"}, "ada", {"Lab 2"}, id="one-group"),
    ],
)
def test_each_providers_token_names_the_person_and_their_groups(provider, settings, claims, user, groups):
    person = Tokens(Settings(oidc_issuer=provider.issuer, **settings)).person(provider.token(**claims))
    assert (person.user, set(person.groups)) == (user, groups)


@pytest.mark.parametrize("groups", [150, 200, 1000])
def test_a_large_token_always_works(server, provider, groups):
    lab = littoral.connect(server.address, token=provider.token(groups=group_ids(groups)))
    assert all(lab.list() == [] for _ in range(30))


def test_too_many_groups_are_named_as_the_cause(server, provider):
    with pytest.raises(NotSignedInError, match="longer than 56 KiB"):
        littoral.connect(server.address, token=provider.token(groups=group_ids(2000))).list()
    overage = provider.token(_claim_names={"groups": "src1"}, _claim_sources={"src1": {"endpoint": provider.issuer}})
    with pytest.raises(NotAllowedError, match="left your groups out"):
        littoral.connect(server.address, token=overage).list()


def test_clocks_may_differ_by_a_minute(server, provider):
    def listing(**claims):
        return littoral.connect(server.address, token=provider.token(groups=["/admins"], **claims)).list()

    assert listing(iat=time.time() + 50, nbf=time.time() + 50) == listing(exp=time.time() - 2) == []
    with pytest.raises(NotSignedInError, match="clock"):
        listing(iat=time.time() + 300)
    with pytest.raises(NotSignedInError, match="has expired"):
        listing(exp=time.time() - 61)


def test_a_token_for_another_service_is_refused_with_the_remedy(server, provider):
    for claims, named in [
        ({"aud": "00000003-0000-0000-c000-000000000000"}, "Microsoft Graph. LITTORAL_OIDC_SCOPES"),
        ({"iss": f"https://sts.windows.net/{PERSON}/"}, "requestedAccessTokenVersion"),
        ({"aud": "account"}, "audience is .'account'., and this server's is littoral"),
        ({"iss": provider.issuer[:-1]}, "this server trusts"),
        ({"sub": ""}, "no `sub` claim"),
    ]:
        with pytest.raises(NotSignedInError, match=named):
            littoral.connect(server.address, token=provider.token(groups=["admins"], **claims)).list()


def test_login_asks_for_the_servers_scopes_and_repeats_the_providers_reason(server, provider, cli, monkeypatch):
    assert "Signed in" in cli("login", "--address", server.address).stdout
    assert [form["scope"] for form in provider.forms if "grant_type" not in form][-1] == SCOPES

    monkeypatch.setattr(provider, "claims", {"aud": "account"})
    assert "server refuses its token" in cli("login", "--address", server.address, check=False).stderr
    monkeypatch.setattr(provider, "refusal", {"error": "invalid_grant", "error_description": "Client not allowed"})
    assert "invalid_grant: Client not allowed" in cli("login", "--address", server.address, check=False).stderr


def make_due(**changes):
    file = sign_in._file("server")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"renew_at": 0, **changes}))


def test_login_slows_down_and_goes_on_after_polls_that_time_out(provider, monkeypatch):
    def show(_):
        monkeypatch.setattr(issuer, "TIMEOUT_SECONDS", 0.2)
        provider.dropped_polls = 2

    def sleep(seconds):
        pauses.append(seconds)
        issuer.TIMEOUT_SECONDS = 0.2 if provider.dropped_polls else 15

    pauses = []
    monkeypatch.setattr(sign_in, "time", SimpleNamespace(sleep=sleep, monotonic=time.monotonic, time=time.time))
    sign_in.log_in("server", {"issuer": provider.issuer, "client_id": "littoral"}, show)
    assert sign_in.saved_token("server") and pauses[:3] == [0.05, 0.1, 0.2]


def test_a_rotated_key_works_at_once_and_made_up_keys_do_not_flood_the_provider(server, provider, monkeypatch):
    tokens = Tokens(Settings(oidc_issuer=provider.issuer))
    assert tokens.person(provider.token()).user == "ada"
    monkeypatch.setattr(provider, "key", rsa.generate_private_key(65537, 2048))
    monkeypatch.setattr(provider, "key_name", "rotated")
    assert tokens.person(provider.token()).user == "ada"

    before, made_up = provider.key_fetches, provider.token(key_name="made up")
    monkeypatch.setattr(oidc, "KEY_FETCH_PAUSE_SECONDS", 600)
    with pytest.raises(NotSignedInError, match="not a JWT that"):
        tokens.person(made_up)
    with pytest.raises(UnavailableError, match="Try again"):
        tokens.person(made_up)
    assert provider.key_fetches == before + 1 and tokens.person(provider.token()).user == "ada"

    # A client waits out the pause, and then gets the true answer.
    with pytest.raises(NotSignedInError, match="not a JWT that"):
        littoral.connect(server.address, token=made_up).list()
    monkeypatch.setattr(provider, "key_name", "rotated again")
    assert littoral.connect(server.address, token=provider.token(groups=["admins"])).list() == []


def test_entra_renews_a_token_for_its_own_application_by_the_bare_id(provider, monkeypatch):
    monkeypatch.setattr(provider, "unrenewable", f"api://{APPLICATION}/access")
    sign_in.log_in("server", {"issuer": provider.issuer, "client_id": APPLICATION, "scopes": SCOPES}, print)
    for requests in (2, 1):
        before = len(provider.forms)
        make_due(expires_at=0)
        assert sign_in.saved_token("server") and len(provider.forms) == before + requests
        assert provider.forms[-1]["scope"] == f"{APPLICATION}/access offline_access"


def test_a_single_use_refresh_token_is_used_once(provider, monkeypatch):
    sign_in.log_in("server", {"issuer": provider.issuer, "client_id": "littoral", "scopes": SCOPES}, print)
    first, before = sign_in.saved_token("server"), provider.refreshes
    make_due()
    with ThreadPoolExecutor(8) as pool:
        (renewed,) = set(pool.map(sign_in.saved_token, ["server"] * 8))
    assert renewed != first and provider.refreshes == before + 1 and provider.forms[-1]["scope"] == SCOPES

    monkeypatch.setattr(provider, "refusal", {"error": "invalid_grant", "error_description": "Session not active"})
    make_due()
    assert sign_in.saved_token("server") == renewed
    make_due(expires_at=0)
    with pytest.raises(NotSignedInError, match=r"Session not active\). Run `littoral login`"):
        sign_in.saved_token("server")


def test_a_private_authority_adds_to_the_public_ones_and_is_named_when_missing(provider, authority, monkeypatch):
    assert grpc_roots().count(b"BEGIN CERTIFICATE") == len(ssl.create_default_context().get_ca_certs()) + 1
    for wrong in ("missing.pem", __file__):
        monkeypatch.setenv("LITTORAL_CA_FILE", wrong)
        with pytest.raises(BadInputError, match="LITTORAL_CA_FILE must name"):
            grpc_roots()
    del os.environ["LITTORAL_CA_FILE"]
    with pytest.raises(NotSignedInError, match="PEM file in LITTORAL_CA_FILE"):
        sign_in.log_in("server", {"issuer": provider.issuer, "client_id": "littoral"}, print)
    with pytest.raises(UnavailableError, match="littoral doctor"):
        Tokens(Settings(oidc_issuer=provider.issuer)).person(provider.token())
