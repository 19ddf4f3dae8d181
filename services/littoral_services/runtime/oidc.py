"""Access tokens from an OIDC provider: whether one is genuine, and whom it names."""

import threading
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jwt

from littoral.errors import LittoralError, NotSignedInError, UnavailableError
from littoral.transport import issuer
from littoral.transport.trust import tls_context
from littoral_services.runtime.settings import Settings

# Never the HMAC family, with which the issuer's public key would pass as a secret.
ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "ES256", "ES384", "EdDSA"]
CLOCK_SKEW_SECONDS = 60
# After a fetch that did not find a token's key, so that made-up keys cannot flood the provider.
KEY_FETCH_PAUSE_SECONDS = 1
MICROSOFT_GRAPH = ("00000003-0000-0000-c000-000000000000", "https://graph.microsoft.com")
TOO_MANY_GROUPS = (
    "Your provider left your groups out of the token, since they are too many. Its operator can send only the groups "
    "that are assigned to this application."
)


@dataclass(frozen=True)
class Person:
    user: str
    groups: tuple[str, ...]
    caveat: str  # why a role that they expect may be missing


class Tokens:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._fetching, self._next_fetch = threading.Lock(), 0.0

    @cached_property
    def keys(self) -> jwt.PyJWKClient:
        address = issuer.require_https(str(issuer.discover(self._settings.oidc_issuer).body.get("jwks_uri")))
        return jwt.PyJWKClient(address, timeout=issuer.TIMEOUT_SECONDS, ssl_context=tls_context())

    def person(self, token: str) -> Person:
        claims = self._verified(token)
        user = claims.get(self._settings.oidc_user_claim)
        if not (user and isinstance(user, str)):
            raise _bad(f"The token has no `{self._settings.oidc_user_claim}` claim, which names the user here.")
        names = [name.strip() for name in self._settings.oidc_groups_claim.split(",")]
        # Entra ID sends a link in place of more than 200 groups.
        is_cut = "hasgroups" in claims or any(name in claims.get("_claim_names", ()) for name in names)
        groups = tuple(group for name in names for group in _groups(claims, name))
        return Person(user, groups, TOO_MANY_GROUPS * is_cut)

    def _verified(self, token: str) -> dict[str, Any]:
        settings = self._settings
        try:
            self._explain_mismatch(jwt.decode(token, options={"verify_signature": False}))
            return jwt.decode(
                token,
                self._key_of(token),
                ALGORITHMS,
                audience=settings.oidc_audience,
                issuer=settings.oidc_issuer,
                leeway=CLOCK_SKEW_SECONDS,
                options={"require": ["exp"]},
            )
        except jwt.ExpiredSignatureError:
            raise _bad("The token has expired.") from None
        except jwt.ImmatureSignatureError:
            raise _bad("The token is from the future: this server's clock and the provider's disagree.") from None
        except (jwt.PyJWTError, TypeError):
            raise _bad("The token is not a JWT that this server's provider signed.") from None

    def _key_of(self, token: str) -> Any:
        name = jwt.get_unverified_header(token).get("kid")
        key = self._known_key(name) or self._new_key(name)
        if key is None:
            raise jwt.InvalidKeyError
        return key.key

    def _known_key(self, name: Any, refresh: bool = False) -> jwt.PyJWK | None:
        try:
            return self.keys.match_kid(self.keys.get_signing_keys(refresh), name)
        except (LittoralError, jwt.PyJWTError, OSError, ValueError) as error:
            raise UnavailableError(
                "ISSUER_UNAVAILABLE", "The server cannot reach its sign-in provider. `littoral doctor` there says why."
            ) from error

    def _new_key(self, name: Any) -> jwt.PyJWK | None:
        """The provider may just have rotated its keys. A token is called forged only after a fresh look."""
        with self._fetching:
            if key := self._known_key(name):
                return key
            if time.monotonic() < self._next_fetch:
                raise UnavailableError("KEY_UNCHECKED", "The token's signing key is new to this server. Try again.")
            try:
                return (key := self._known_key(name, refresh=True))
            finally:
                self._next_fetch = time.monotonic() + KEY_FETCH_PAUSE_SECONDS * (key is None)

    def _explain_mismatch(self, claims: dict[str, Any]) -> None:
        """Before the signature is checked, since a token for another service may not be checkable at all."""
        settings, audiences = self._settings, _as_list(claims.get("aud"))
        if any(audience in MICROSOFT_GRAPH for audience in audiences):
            raise _bad("The token is for Microsoft Graph. LITTORAL_OIDC_SCOPES must name a scope of this server's API.")
        if (given := claims.get("iss")) != settings.oidc_issuer:
            is_old_format = str(given).startswith("https://sts.windows.net/")
            remedy = " Set requestedAccessTokenVersion to 2 in the application's manifest." * is_old_format
            raise _bad(f"The token is from {given!a:.150}, and this server trusts {settings.oidc_issuer}.{remedy}")
        if settings.oidc_audience not in audiences:
            raise _bad(f"The token's audience is {audiences!a:.150}, and this server's is {settings.oidc_audience}.")


def _bad(cause: str) -> NotSignedInError:
    return NotSignedInError("BAD_TOKEN", cause)


def _as_list(claim: object) -> list[str]:
    return [str(each) for each in (claim if isinstance(claim, list) else [claim]) if isinstance(each, str | int)]


def _groups(claims: dict[str, Any], name: str) -> list[str]:
    """`name` may be a path, such as realm_access.roles."""
    found: Any = claims
    for key in [name] if name in claims else name.split("."):
        found = found.get(key) if isinstance(found, dict) else None
    groups = _as_list(found)
    # Keycloak sends paths. Only the first slash is optional: /visitors/admins must never pass as admins.
    are_paths = all(group.startswith("/") for group in groups)
    return [*groups, *(group[1:] for group in groups if are_paths)]
