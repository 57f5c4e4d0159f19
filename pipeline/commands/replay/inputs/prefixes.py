"""Stored profiles in S3, GCS or Azure."""

import tempfile
from collections.abc import AsyncGenerator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pipeline.commands.replay.inputs.files import OnRead, in_jobs, is_hidden, oldest_first, read_file
from pipeline.commands.replay.inputs.pieces import Damage, Job
from pipeline.config.base import revealed
from pipeline.config.root import Config
from pipeline.terminal import Failure, UsageError
from symbolizer.reasons import SourceUnavailable
from symbolizer.store.client import Store
from symbolizer.store.settings import parse_url


class StorePrefix:
    """One object, or all below a prefix. Each is downloaded before it is read, so slow naming times nothing out."""

    def __init__(self, url: str, config: Config, seen: set[object]) -> None:
        """The objects in `seen` are skipped, and those that are read are added to it."""
        self._url, self._seen = url.rstrip("/"), seen
        parts = urlsplit(self._url)
        root = f"{parts.scheme}://{parts.netloc}"
        # A symbol store in the same bucket lends its endpoint and credentials.
        stores = (source.store for source in config.symbolizer.sources if source.store)
        options = next((store.options for store in stores if f"{store.url}/".startswith(f"{root}/")), {})
        self._options = revealed(options)
        try:
            parse_url(url)
        except ValueError as error:
            raise UsageError(f"an input is a path, -, kafka://HOST:PORT/TOPIC or a store's URL, and {error}") from None

    async def jobs(self, on_read: OnRead) -> AsyncGenerator[Job, None]:
        store, keys = await self._list()
        with tempfile.TemporaryDirectory(prefix="otlp-symbolizer-") as directory:
            copy = Path(directory, "object")
            for key in sorted(keys, key=oldest_first):
                name = f"{store.url}/{key}"
                if (identity := f"{unquote(store.url)}/{key}") in self._seen:
                    continue
                self._seen.add(identity)
                try:
                    problem = "" if await store.download(key, copy) else "it was deleted before it could be read"
                except (SourceUnavailable, OSError) as error:
                    problem = f"cannot download it: {error}"
                pieces = iter([Damage(name, "", problem)]) if problem else read_file(name, copy, on_read, is_copy=True)
                async for job in in_jobs(pieces):
                    yield job

    async def _list(self) -> tuple[Store, list[str]]:
        parent, _, last = self._url.rpartition("/")
        try:
            store = Store(self._url, self._options, patient=True)
            keys = [key async for key, size in store.list() if size and not any(map(is_hidden, key.split("/")))]
            if not keys and not parent.endswith("/"):
                store = Store(parent, self._options, patient=True)
                keys = [] if await store.size(unquote(last)) is None else [unquote(last)]
        except ValueError as error:
            raise UsageError(str(error)) from None
        except SourceUnavailable as error:
            raise Failure(f"cannot list {self._url}: {error}") from None
        if not keys:
            raise Failure(f"there are no objects at {self._url}")
        return store, keys
