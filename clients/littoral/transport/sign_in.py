"""OIDC's device flow (RFC 8628), and the tokens that it leaves for later commands."""

import hashlib
import json
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from littoral.contracts import DEFAULT_SCOPES
from littoral.errors import NotSignedInError, UnavailableError

DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
RENEW_SECONDS_EARLY = 30


def _file(address: str) -> Path:
    """One for each server, so that no server is ever shown another's token."""
    return platformdirs.user_config_path("littoral") / f"token-{hashlib.sha256(address.encode()).hexdigest()[:16]}.json"


def _lock(address: str) -> FileLock:
    folder = _file(address).parent
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return FileLock(folder / f"{_file(address).stem.removeprefix('token-')}.lock", mode=0o600)


def log_in(address: str, server: Mapping[str, str], show: Callable[[str], None]) -> None:
    """`server` is the details of its refusal of an unauthenticated call, which say where and how to sign in."""
    from littoral.transport import issuer

    client_id, scopes = server["client_id"], server.get("scopes", DEFAULT_SCOPES)
    provider = issuer.discover(server["issuer"]).body
    grant = issuer.start_device_flow(server["issuer"], provider, client_id, scopes)
    show(f"Open {grant['verification_uri']} and enter the code {grant['user_code']}")
    pause, deadline = float(grant.get("interval", 5)), time.monotonic() + float(grant["expires_in"])
    form = {"grant_type": DEVICE_GRANT, "device_code": grant["device_code"], "client_id": client_id}
    outage = None
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        try:
            answer, outage = issuer.ask(provider["token_endpoint"], **form), None
        except UnavailableError as error:
            # Section 3.5 of the RFC has a client slow down, and go on.
            pause, outage = 2 * pause or 1, error
            continue
        if "access_token" in answer.body:
            # A renewal may ask for no more than was granted.
            granted = answer.body.get("scope") or scopes
            with _lock(address):
                renewal = {"endpoint": provider["token_endpoint"], "client_id": client_id, "scope": granted}
                _write(address, renewal | _tokens(answer.body))
            return
        if answer.body.get("error") not in ("authorization_pending", "slow_down"):
            raise NotSignedInError("SIGN_IN_FAILED", f"Signing in failed ({answer.refusal}).")
        pause += 5 * (answer.body["error"] == "slow_down")
    raise outage or NotSignedInError("SIGN_IN_FAILED", "The code expired before it was entered. Try again.")


def log_out(address: str) -> None:
    if _file(address).exists():
        with _lock(address):
            _file(address).unlink(missing_ok=True)


def _tokens(answer: dict[str, Any]) -> dict[str, Any]:
    lifetime = float(answer.get("expires_in", 300))
    ends = time.time() + lifetime
    tokens = {name: answer[name] for name in ("access_token", "refresh_token") if name in answer}
    return tokens | {"expires_at": ends, "renew_at": ends - min(RENEW_SECONDS_EARLY, lifetime / 2)}


def _write(address: str, saved: dict[str, Any]) -> None:
    path = _file(address)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as private:
        json.dump(saved, private)
    Path(private.name).replace(path)


def _read(address: str) -> dict[str, Any]:
    try:
        return dict(json.loads(_file(address).read_text()))
    except (FileNotFoundError, NotADirectoryError, PermissionError, ValueError):
        return {}


def _is_due(saved: dict[str, Any]) -> bool:
    return "refresh_token" in saved and time.time() > saved["renew_at"]


def saved_token(address: str) -> str | None:
    """Renewed as it nears its end, so that a long wait outlives it."""
    saved = _read(address)
    if _is_due(saved):
        try:
            # A refresh token may be good once only, and a second use can revoke the whole sign-in.
            with _lock(address):
                if _is_due(saved := _read(address)):
                    saved = _renewed(address, saved)
        except (OSError, UnavailableError, NotSignedInError) as error:
            if time.time() < saved.get("expires_at", 0):
                return str(saved["access_token"])
            if isinstance(error, OSError):
                raise NotSignedInError(
                    "SIGN_IN_EXPIRED",
                    f"Your sign-in cannot be renewed, since {_file(address).parent} cannot be written. "
                    "Set LITTORAL_TOKEN to a pipeline's token.",
                ) from error
            raise
    return saved.get("access_token")


def _renewed(address: str, saved: dict[str, Any]) -> dict[str, Any]:
    from littoral.transport import issuer

    # Entra ID needs the scope again, to know which API the token is for.
    form = {name: saved[name] for name in ("refresh_token", "client_id", "scope") if name in saved}
    answer = issuer.ask(saved["endpoint"], grant_type="refresh_token", **form)
    # It may also refuse to renew an application's token for itself, unless the scope names it by its bare id.
    own = saved["client_id"]
    if "AADSTS90009" in answer.refusal and f"api://{own}/" in form.get("scope", ""):
        form["scope"] = form["scope"].replace(f"api://{own}/", f"{own}/")
        saved = saved | {"scope": form["scope"]}
        answer = issuer.ask(saved["endpoint"], grant_type="refresh_token", **form)
    if "access_token" not in answer.body:
        raise NotSignedInError("SIGN_IN_EXPIRED", f"Your sign-in has ended ({answer.refusal}). Run `littoral login`.")
    _write(address, saved := saved | _tokens(answer.body))
    return saved
