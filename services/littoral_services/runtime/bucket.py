"""The object store: a folder on a laptop, S3 in a cluster."""

import os
import shutil
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import obstore.exceptions
import obstore.store

from littoral.errors import UnavailableError
from littoral.transport.trust import private_authorities
from littoral_services.runtime.settings import Settings

# Long enough to ride out a restart of the object store.
RETRIES: Any = {
    "max_retries": 60,
    "retry_timeout": timedelta(minutes=3),
    "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=3), "base": 2},
}


@dataclass(frozen=True)
class Location:
    url: str  # of the bucket itself
    prefix: str  # of every key: empty, or ending in a slash
    region: str
    access_key: str
    session_token: str | None


class Bucket:
    def __init__(self, settings: Settings, retries: int = RETRIES["max_retries"]) -> None:
        self._url = settings.store_url
        self._retries: Any = RETRIES | {"max_retries": retries}
        self._folder = settings.home / "store"
        if not self._url:
            settings.home.mkdir(parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
        self._store = self._connect()
        # MinIO resets a connection after refusing a conditional put, so those never reuse one.
        self._unpooled = self._connect(pool_max_idle_per_host="0")

    def _connect(self, **options: Any) -> Any:
        if not self._url:
            return obstore.store.LocalStore(self._folder, automatic_cleanup=True)
        # Given any client option, obstore no longer reads this one from the environment.
        client: Any = {"allow_http": os.environ.get("AWS_ALLOW_HTTP") == "true", **options}
        if authorities := private_authorities():
            client["root_certificate"] = authorities
        # Even one object is otherwise deleted through DeleteObjects, which some stores lack.
        return obstore.store.S3Store.from_url(
            self._url, retry_config=self._retries, client_options=client, disable_bulk_delete=True
        )

    def location(self) -> Location:
        """What the client made of the AWS_* variables, read from a URL that it signs."""
        signed = urlsplit(obstore.sign(self._store, "GET", "key", timedelta(seconds=1)))
        query, prefix = dict(parse_qsl(signed.query)), f"{self._store.prefix}/" if self._store.prefix else ""
        access_key, _, region, *_ = query["X-Amz-Credential"].rsplit("/", 4)
        path = signed.path.rsplit("/", prefix.count("/") + 1)[0] or "/"
        url = f"{signed.scheme}://{signed.netloc}{path}"
        return Location(url, unquote(prefix), region, access_key, query.get("X-Amz-Security-Token"))

    def require_reachable(self) -> None:
        """A missing bucket would otherwise read as an empty one."""
        try:
            self.folders()
        except (obstore.exceptions.BaseError, OSError) as error:
            cause = str(error).partition("\n")[0]
            raise UnavailableError(
                "STORE_UNAVAILABLE", f"Check LITTORAL_STORE_URL and the AWS_* variables: {cause}"
            ) from None

    def get(self, key: str) -> bytes | None:
        try:
            return bytes(self._store.get(key).bytes())
        except FileNotFoundError:
            return None

    def get_start(self, key: str, length: int) -> bytes:
        return bytes(self._store.get_range(key, start=0, length=length))

    def put(self, key: str, content: bytes | bytearray) -> None:
        self._store.put(key, content, use_multipart=False)

    def create(self, key: str, content: bytes) -> bytes:
        """Put unless the key exists. Exactly one concurrent caller succeeds; all get its content."""
        while True:
            try:
                self._unpooled.put(key, content, mode="create")
            except obstore.exceptions.AlreadyExistsError:
                if (existing := self.get(key)) is not None:
                    return existing
            else:
                return content

    def list(self, prefix: str) -> dict[str, Any]:
        """Each object's `size` and `last_modified`, by its key below the prefix."""
        batches = self._store.list(prefix, chunk_size=1000)
        return {found["path"][len(prefix) + 1 :]: found for batch in batches for found in batch}

    def folders(self, prefix: str = "") -> tuple[str, ...]:
        found = self._store.list_with_delimiter(prefix or None)["common_prefixes"]
        return tuple(path.rpartition("/")[2] for path in found)

    def delete(self, key: str) -> None:
        try:
            self._store.delete(key)
        except FileNotFoundError:
            return

    def delete_folder(self, prefix: str) -> None:
        for key in self.list(prefix):
            self.delete(f"{prefix}/{key}")
        # Listings leave out the temporary file of a put that was killed.
        if not self._url:
            shutil.rmtree(self._folder / prefix, ignore_errors=True)
