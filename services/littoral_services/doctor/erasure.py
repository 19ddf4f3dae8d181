"""Whether deleting an object erases it, which depends on the bucket's versions, lifecycle rules and locks."""

import hashlib
import os
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass
from xml.etree import ElementTree

import obstore.exceptions
import urllib3
from minio.credentials.credentials import Credentials
from minio.credentials.providers import IamAwsProvider
from minio.signer import sign_v4_s3

from littoral.checks import cause_of, passed, warned
from littoral.transport.trust import tls_context
from littoral.v1.catalog_pb2 import Check
from littoral_services.runtime.bucket import Bucket, Location

NAME = "bucket versions"
PERMISSIONS = "s3:GetBucketVersioning, s3:GetLifecycleConfiguration and s3:GetBucketObjectLockConfiguration"
EMPTY_BODY = hashlib.sha256().hexdigest()
# What a bucket answers in place of a setting that it lacks.
UNSET = {
    "lifecycle": ("NoSuchLifecycleConfiguration",),
    "object-lock": ("ObjectLockConfigurationNotFoundError", "NotImplemented"),
}


def check_erasure(bucket: Bucket) -> Check:
    try:
        location = bucket.location()
        settings = _BucketSettings(location)
        # A suspended bucket still holds the versions that it made.
        if settings.read("versioning").findtext("{*}Status") not in ("Enabled", "Suspended"):
            return passed(NAME, "It keeps none, so deleting erases.")
        rules = settings.read("lifecycle").iterfind("{*}Rule")
        expiries = [days for rule in rules if (days := _expiry_days(rule, location.prefix))]
        locked = _locked_days(settings.read("object-lock")) if expiries else 0
    except (obstore.exceptions.BaseError, urllib3.exceptions.HTTPError, OSError, ValueError, SyntaxError) as error:
        return warned(
            NAME,
            f"It does not say whether deleted data lives on ({cause_of(error)}).",
            f"Allow {PERMISSIONS}, or ask the store's operator.",
        )
    if not expiries:
        return warned(
            NAME,
            "It keeps old versions for ever, so deleting a patient's data does not erase it.",
            "Add a lifecycle rule that expires all noncurrent versions under Littoral's prefix, whatever their tags "
            "or size.",
        )
    if locked > min(expiries):
        return warned(
            NAME,
            f"It locks each object for {locked} days, and deleting a patient's data does not erase it before then.",
            "Use a bucket without a default retention period.",
        )
    return passed(NAME, f"It keeps deleted data for {min(expiries)} days.")


def _expiry_days(rule: ElementTree.Element, prefix: str) -> int:
    """After which the rule erases every old version under the prefix, or 0 if it spares any."""
    # A prefix may stand in the rule itself, in its Filter, or in the Filter's And. Stores write unused parts empty.
    parts = [*rule.iterfind("{*}Prefix"), *rule.iterfind("{*}Filter//*")]
    conditions = [(_name(part), part.text) for part in parts if part.text and not len(part)]
    covers = all(
        prefix.startswith(text) if name == "Prefix" else (name, text) == ("ObjectSizeGreaterThan", "0")
        for name, text in conditions
    )
    days, kept = (
        int(rule.findtext(f"{{*}}NoncurrentVersionExpiration/{{*}}{name}") or 0)
        for name in ("NoncurrentDays", "NewerNoncurrentVersions")
    )
    return days if covers and not kept and rule.findtext("{*}Status") == "Enabled" else 0


def _locked_days(lock: ElementTree.Element) -> int:
    days, years = (int(lock.findtext(f".//{{*}}DefaultRetention/{{*}}{unit}") or 0) for unit in ("Days", "Years"))
    return days + 365 * years


def _name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


class _BucketSettings:
    """The services' client has no call for these. They are asked of the address and region that it uses."""

    def __init__(self, location: Location) -> None:
        self._location, self._http = location, _Http()
        self._credentials = _credentials(location, self._http)

    def read(self, setting: str) -> ElementTree.Element:
        url, now = urlsplit(f"{self._location.url}?{setting}="), datetime.now(UTC)
        headers: Any = {"Host": url.netloc, "x-amz-date": f"{now:%Y%m%dT%H%M%SZ}", "x-amz-content-sha256": EMPTY_BODY}
        if token := self._credentials.session_token:
            headers["x-amz-security-token"] = token
        headers = sign_v4_s3(
            method="GET",
            url=url,
            region=self._location.region,
            headers=headers,
            credentials=self._credentials,
            content_sha256=EMPTY_BODY,
            date=now,
        )
        answer = self._http.urlopen("GET", url.geturl(), headers=headers)
        body = ElementTree.fromstring(answer.data or "<Error/>")
        code = body.findtext("{*}Code")
        # A store that does not know the question may answer with a listing.
        if code in UNSET.get(setting, ()) or (answer.status == HTTPStatus.OK and _name(body).endswith("Configuration")):
            return body
        raise ValueError(code or f"HTTP {answer.status}, with no {setting} setting")


def _credentials(location: Location, http: urllib3.PoolManager) -> Credentials:
    """The services' client does not give up a secret key, so a role's is fetched again from the same place."""
    env = os.environ
    if secret := env.get("AWS_SECRET_ACCESS_KEY"):
        return Credentials(location.access_key, secret, location.session_token)
    if env.get("AWS_WEB_IDENTITY_TOKEN_FILE"):
        source = env.get("AWS_ENDPOINT_URL_STS") or f"https://sts.{location.region}.amazonaws.com"
    elif env.get("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") or env.get("AWS_CONTAINER_CREDENTIALS_FULL_URI"):
        source = None
    else:
        source = env.get("AWS_METADATA_ENDPOINT")
    return IamAwsProvider(custom_endpoint=source, http_client=http).retrieve()


class _Http(urllib3.PoolManager):
    """Takes the services' authorities, and the proxy that the environment names for each address."""

    def urlopen(self, method: str, url: str, redirect: bool = False, **request: Any) -> Any:  # type: ignore[override]
        address, proxies = urlsplit(url), getproxies()
        proxy = None if proxy_bypass(address.netloc) else proxies.get(address.scheme) or proxies.get("all")
        options: Any = {"timeout": 10, "retries": 1, "ssl_context": tls_context()}
        if proxy:
            user = urllib3.util.parse_url(proxy).auth
            options["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=user and unquote(user))
        with urllib3.ProxyManager(proxy, **options) if proxy else urllib3.PoolManager(**options) as pool:
            return pool.urlopen(method, url, redirect=False, **request)
