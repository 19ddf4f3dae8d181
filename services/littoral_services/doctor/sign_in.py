"""The OIDC provider, Littoral's registration with it, and its clock."""

import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

import jwt

from littoral.checks import cause_of, failed, passed, warned
from littoral.errors import LittoralError
from littoral.transport import issuer
from littoral.v1.catalog_pb2 import Check
from littoral_services.runtime.oidc import CLOCK_SKEW_SECONDS, Tokens
from littoral_services.runtime.settings import Settings

OPENID_SCOPES = {"openid", "profile", "email", "offline_access"}
OKTA_DOMAINS = (".okta.com", ".oktapreview.com", ".okta-emea.com")
REACH = (
    "Check LITTORAL_OIDC_ISSUER (auth.oidc.issuer), and that networkPolicy.egress or outboundProxy lets the services "
    "reach it. A private authority goes in authorities.configMap."
)


def check_sign_in(settings: Settings) -> Iterator[Check]:
    if not settings.oidc_issuer:
        return
    try:
        provider = issuer.discover(settings.oidc_issuer)
        skew = parsedate_to_datetime(provider.date).timestamp() - time.time() if provider.date else None
        keys = Tokens(settings).keys.get_signing_keys()
    except (LittoralError, jwt.PyJWTError, OSError, ValueError) as error:
        yield failed("issuer", f"{cause_of(error)}.", REACH)
        return
    if (stated := provider.body.get("issuer")) == settings.oidc_issuer:
        yield passed("issuer", f"{stated} publishes {len(keys)} signing key{'s' * (len(keys) > 1)}.")
    else:
        remedy = "Set LITTORAL_OIDC_ISSUER (auth.oidc.issuer) to exactly that. For Entra ID, name your own tenant's id."
        yield failed("issuer", f"It calls itself {stated}, so every token would be refused.", remedy)
    yield _check_clock(skew)
    try:
        # The code that this asks for is shown to nobody, and expires.
        issuer.start_device_flow(settings.oidc_issuer, provider.body, settings.oidc_client_id, settings.oidc_scopes)
    except LittoralError as error:
        remedy = "Register auth.oidc.clientId as a public client with the device flow, and allow it auth.oidc.scopes."
        yield failed("sign-in", error.message, remedy)
    else:
        yield known_mistake(settings) or passed("sign-in", f"Client {settings.oidc_client_id} can start one.")


def _check_clock(skew: float | None) -> Check:
    remedy = "Set this machine's clock and the provider's by NTP."
    if skew is None:
        return warned("clock", "The provider does not state its time.", remedy)
    finding = f"The provider's is {abs(skew):.0f} s {'ahead of' if skew > 0 else 'behind'} this one."
    if abs(skew) > CLOCK_SKEW_SECONDS:
        return failed("clock", f"{finding} Tokens allow {CLOCK_SKEW_SECONDS} s.", remedy)
    return warned("clock", finding, remedy) if abs(skew) > CLOCK_SKEW_SECONDS / 2 else passed("clock", finding)


def known_mistake(settings: Settings) -> Check | None:
    """Settings with which a provider signs people in, and then gives them a token that does not serve."""
    url = urlsplit(settings.oidc_issuer)
    if url.path.endswith("/v2.0") and set(settings.oidc_scopes.split()) <= OPENID_SCOPES:
        return failed(
            "sign-in",
            "Entra ID answers these scopes with a token for Microsoft Graph.",
            "Expose a scope of the application's own API, and add it to LITTORAL_OIDC_SCOPES (auth.oidc.scopes).",
        )
    if url.path.endswith("/v2.0") and f"api://{settings.oidc_client_id}/" in settings.oidc_scopes:
        return warned(
            "sign-in",
            "Entra ID may refuse to renew a token whose scope names the client by its api:// address (AADSTS90009).",
            f"In LITTORAL_OIDC_SCOPES (auth.oidc.scopes), begin that scope with {settings.oidc_client_id}/ instead.",
        )
    if (url.hostname or "").endswith(OKTA_DOMAINS) and not url.path.startswith("/oauth2/"):
        return failed(
            "sign-in",
            "The access tokens of Okta's org server are for Okta alone.",
            "Use a custom authorization server, whose issuer ends in /oauth2/NAME.",
        )
    return None
