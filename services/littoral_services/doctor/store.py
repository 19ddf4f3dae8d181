"""The bucket, or the folder that stands for one, through the services' own client."""

import re
import shutil
import uuid
from collections.abc import Iterator

import obstore.exceptions

from littoral.checks import cause_of, failed, passed
from littoral.errors import LittoralError
from littoral.v1.catalog_pb2 import Check
from littoral_services.doctor.erasure import check_erasure
from littoral_services.runtime.bucket import Bucket
from littoral_services.runtime.settings import Settings

CREDENTIALS = (
    "Correct AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (store.existingSecret), or the service account's role."
)
PERMISSIONS = "Allow these credentials s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject."
REGION = "Set AWS_REGION (store.region) to the bucket's region."
REMEDIES = {
    "InvalidAccessKeyId": CREDENTIALS,
    "SignatureDoesNotMatch": CREDENTIALS,
    "ExpiredToken": CREDENTIALS,
    "AuthorizationHeaderMalformed": REGION,
    "PermanentRedirect": REGION,
    "RequestTimeTooSkewed": "Set this machine's clock and the store's by NTP.",
    "NoSuchBucket": "Create the bucket, or correct LITTORAL_STORE_URL (store.url).",
}
# For a request that S3 itself did not answer, by what the client's error holds.
SIGNS = {
    "InvalidCertificate": "Name the authority of the store's certificate in LITTORAL_CA_FILE (authorities.configMap).",
    "BadScheme": "Use an https endpoint, or set AWS_ALLOW_HTTP=true.",
    "BareRedirect": REGION,
}
REACH = (
    "Check LITTORAL_STORE_URL, AWS_ENDPOINT (store.endpoint) and the credentials, and that networkPolicy.egress "
    "allows the store's port."
)


def check_store(settings: Settings) -> Iterator[Check]:
    if not settings.store_url:
        yield from _check_folder(settings)
        return
    try:
        bucket = Bucket(settings, retries=1)
        # A listing, unlike a HEAD request, says why it is refused, and can be allowed for one prefix alone.
        bucket.folders()
    except (obstore.exceptions.BaseError, LittoralError, OSError, ValueError) as error:
        yield _refusal(settings.store_url, str(error))
    else:
        yield passed("bucket", f"{settings.store_url} exists.")
        yield _check_puts(settings, PERMISSIONS)
        yield check_erasure(bucket)


def _refusal(url: str, error: str) -> Check:
    if code := re.search(r"<Code>(\w+)</Code>", error):
        return failed("bucket", f"{url} answers {code[1]}.", REMEDIES.get(code[1], PERMISSIONS))
    remedy = next((remedy for sign, remedy in SIGNS.items() if sign in error), REACH)
    return failed("bucket", f"{url} cannot be reached: {cause_of(error)}.", remedy)


def _check_folder(settings: Settings) -> Iterator[Check]:
    puts = _check_puts(settings, "Set LITTORAL_HOME to a folder that you can write, on a disk that has hard links.")
    if puts.outcome == Check.OUTCOME_OK:
        yield passed("store", f"{settings.home} has {shutil.disk_usage(settings.home).free / 2**30:.0f} GiB free.")
    yield puts


def _check_puts(settings: Settings, remedy: str) -> Check:
    name, key = "create-only puts", f"_doctor/{uuid.uuid4().hex}"
    ignored = "Use a store that honours If-None-Match, or upgrade this one. Two workers could mix their results."
    try:
        bucket = Bucket(settings, retries=1)
        bucket.create(key, b"first")
        try:
            bucket.create(key, b"second")
            kept = bucket.get(key)
        finally:
            bucket.delete(key)
        is_deleted = bucket.get(key) is None
    except (obstore.exceptions.BaseError, OSError) as error:
        if "NotImplemented" in str(error):
            remedy = ignored
        return failed(name, f"An object cannot be written, read and deleted: {cause_of(error)}.", remedy)
    if kept != b"first":
        return failed(name, "A create-only put replaced an object.", ignored)
    if not is_deleted:
        return failed(name, "A deleted object can still be read.", "Use a store, or an endpoint, that has no cache.")
    return passed(name, "A second put of one key is refused, and deleting works.")
