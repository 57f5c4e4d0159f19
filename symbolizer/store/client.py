"""The few operations that we need of S3, GCS, Azure or a directory, with errors that are safe to show."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from symbolizer.common.http import USER_AGENT
from symbolizer.common.threads import TRANSFERS, in_thread
from symbolizer.reasons import SourceUnavailable
from symbolizer.store import settings
from symbolizer.store.settings import MissingHere, parse_url

try:
    import obstore
except ImportError:
    obstore = None  # type: ignore[assignment]

_In = TypeVar("_In")
_Out = TypeVar("_Out")

REQUESTS_AT_A_TIME = 16
_CHUNK = 1 << 20
_PART = 8 << 20

# obstore quotes URLs and whole response bodies, which can hold signatures and tokens. Only these parts are repeated.
_STATUS = re.compile(r"status(?: code)?:? (\d{3}\b(?: [A-Z][A-Za-z]*)*)")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_SYSTEM_ERROR = re.compile(r'message: "([A-Z][a-z /-]+)"')
# Causes that asking again at once cannot cure.
_LASTING_CAUSES = {
    "timed out": "timed out",
    "TimedOut": "timed out",
    "failed to lookup address": "its host name does not resolve",
    "InvalidCertificate": "its certificate is not trusted: see the option `ca_file`",
    "incorrectly configured region": "the bucket is in another region: set AWS_REGION or the option `region`",
}
_CREDENTIAL_ENDPOINT = re.compile(r"169\.254\.|metadata\.google|/token\b|//sts\.")
_NOT_A_CLOUD = "for an S3-compatible server, write s3://BUCKET/PREFIX and set the option `endpoint`"
_MISSING_HERE = ("Unable to open service account file", "Account must be specified")


class StoredObject(NamedTuple):
    key: str
    size: int
    modified: float  # Unix time, by the store's clock


class Store:
    """Keys are relative to the URL's prefix. Every coroutine may raise SourceUnavailable."""

    def __init__(self, url: str, options: Mapping[str, str] | None = None, *, patient: bool = False) -> None:
        """Every command's check of a store's settings. It raises ValueError, and touches no network.

        A patient client retries, for callers that do not.
        """
        parts = parse_url(url)
        if obstore is None:
            raise MissingHere("object stores need the package obstore: install otlp-symbolizer[store]")
        self.url = parts.geturl().rstrip("/")
        self.directory = settings.local_directory(parts)
        self._backend: Any = None
        if self.directory is None:
            self._backend = _connect(self.url, *settings.split_options(parts, options or {}), patient)
        elif options:
            raise ValueError("a file:// store takes no options")

    async def list(self, prefix: str = "") -> AsyncIterator[tuple[str, int]]:
        """The key and size of each object below `prefix/`, in no particular order."""
        async for found in self.objects(prefix):
            yield found.key, found.size

    async def objects(self, prefix: str = "", after: str | None = None) -> AsyncIterator[StoredObject]:
        """Each object below `prefix/` whose key sorts after `after`, in no particular order."""
        with self._explained():
            async for page in self._opened().list(prefix or None, offset=after, chunk_size=1000):
                for entry in page:
                    yield _described(entry)

    async def head(self, key: str) -> StoredObject | None:
        """None if there is no such object."""
        with self._explained(missing_ok=True):
            return _described(await self._opened().head_async(key))
        return None

    async def size(self, key: str) -> int | None:
        """None if there is no such object."""
        return found.size if (found := await self.head(key)) else None

    async def read(self, key: str) -> bytes | None:
        """A whole object, which the caller knows to be small."""
        with self._explained(missing_ok=True):
            return bytes(await (await self._opened().get_async(key)).bytes_async())
        return None

    async def stream(self, key: str) -> AsyncGenerator[bytes, None] | None:
        """An object's content, a piece at a time. None if there is no such object."""

        async def explained(chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
            with self._explained():
                async for chunk in chunks:
                    yield chunk

        with self._explained(missing_ok=True):
            return explained((await self._opened().get_async(key)).stream(_CHUNK))
        return None

    async def download(self, key: str, destination: Path, limit: int | None = None) -> bool:
        """False if there is no such object. Stops once past `limit`. Raises OSError for our own disk."""
        if (chunks := await self.stream(key)) is None:
            return False
        with await in_thread(TRANSFERS, lambda: destination.open("wb")) as file:
            async with aclosing(chunks):
                while (limit is None or file.tell() <= limit) and (chunk := await anext(chunks, None)) is not None:
                    await in_thread(TRANSFERS, file.write, chunk)
        return True

    async def write(self, key: str, content: bytes | Path) -> None:
        """The object appears whole or not at all."""
        with self._explained():
            await self._opened().put_async(key, content, chunk_size=_PART, max_concurrency=4)

    async def create(self, key: str, content: bytes) -> None:
        """Like `write`, but an object that is there already stays, if the server takes conditional writes."""
        try:
            with self._explained(), suppress(obstore.exceptions.AlreadyExistsError):
                await self._opened().put_async(key, content, mode="create")
        except SourceUnavailable:
            if not await self.head(key):
                await self.write(key, content)

    async def delete(self, key: str) -> None:
        """An object that is not there is no error."""
        with self._explained(missing_ok=True):
            await self._opened().delete_async(key)

    def _opened(self) -> Any:
        if self._backend is None:  # a directory, which may be mounted after we start
            if not (self.directory and self.directory.is_dir()):
                raise SourceUnavailable(f"there is no directory {self.directory}", retry_at_once=False)
            self._backend = obstore.store.LocalStore(self.directory)
        return self._backend

    @contextmanager
    def _explained(self, missing_ok: bool = False) -> Iterator[None]:
        try:
            yield
        except (obstore.exceptions.BaseError, OSError, ValueError) as error:
            is_missing = isinstance(error, FileNotFoundError | obstore.exceptions.NotFoundError)
            if not (missing_ok and is_missing and "NoSuchBucket" not in str(error)):
                raise _explain(error) from None


def _described(entry: Mapping[str, Any]) -> StoredObject:
    return StoredObject(entry["path"], entry["size"], entry["last_modified"].timestamp())


def _connect(url: str, cloud: dict[str, str], client: dict[str, str], patient: bool) -> Any:
    # obstore's own `timeout` covers a whole download, so it would cut off large files. Silence is what we bound.
    client = {"timeout": "1h", "connect_timeout": "5s", "read_timeout": "2m" if patient else "15s"} | client
    arguments: Any = {
        "config": cloud,
        "client_options": client | {"user_agent": USER_AGENT},
        "retry_config": {"max_retries": 5 if patient else 0, "retry_timeout": timedelta(minutes=3)},
    }
    try:
        backend = obstore.store.from_url(url, **arguments)
    except (obstore.exceptions.BaseError, ValueError) as error:
        problem = str(error).partition("\n")[0]
        if problem.startswith("HTTPStore"):
            raise ValueError(_NOT_A_CLOUD) from None
        if "Unable to decode service account" in problem and (kind := settings.unsupported_google_credentials(cloud)):
            raise ValueError(
                f"Google's {kind} credentials are not supported: use a service account's key, "
                "or the account of the instance or the GKE pod"
            ) from None
        mistake = MissingHere if any(phrase in problem for phrase in _MISSING_HERE) else ValueError
        for value in sorted(filter(None, (cloud | client).values()), key=len, reverse=True):
            problem = problem.replace(value, "...") if len(value) > 3 else problem
        raise mistake(f"the store's settings are wrong: {problem}") from None
    if isinstance(backend, obstore.store.HTTPStore):
        raise ValueError(_NOT_A_CLOUD)
    return backend


def _explain(error: Exception) -> SourceUnavailable:
    text = str(error)
    if status := _STATUS.search(text):
        code = _CODE.search(text)
        said = f"it answered {status[1]}" + (f" ({code[1]})" if code else "")
        is_passing = status[1].startswith(("5", "429"))
    elif lasting := [plain for phrase, plain in _LASTING_CAUSES.items() if phrase in text]:
        said, is_passing = lasting[0], False
    else:
        cause = _SYSTEM_ERROR.search(text)
        said, is_passing = cause[1].lower() if cause else "the request failed", True
    if _CREDENTIAL_ENDPOINT.search(text):
        return SourceUnavailable(f"no credentials were set, and none could be fetched: {said}", retry_at_once=False)
    if is_refusal := said.startswith(("it answered 401", "it answered 403")):
        said += ": check the credentials and their permissions"
    return SourceUnavailable(said, retry_at_once=is_passing, is_refusal=is_refusal)


async def for_each(items: Iterable[_In], work: Callable[[_In], Awaitable[_Out]]) -> list[_Out]:
    """The results in order, a few requests at a time. The first failure cancels the rest, and is raised as it is."""
    pending, results = enumerate(items), {}

    async def worker() -> None:
        for position, item in pending:
            results[position] = await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(REQUESTS_AT_A_TIME):
                group.create_task(worker())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [results[position] for position in range(len(results))]
