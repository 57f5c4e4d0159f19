"""Makes the pool that the `symbolizer` section and the command line describe."""

import logging
import os
import resource
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import SecretStr

from pipeline.config.base import check_http_url, revealed
from pipeline.config.symbolizer import (
    AptConfig,
    DebuginfodConfig,
    DirectoryConfig,
    ImageConfig,
    RepositoryConfig,
    SourceConfig,
    StoreConfig,
    SymbolizerConfig,
)
from pipeline.net.tls import client_context
from pipeline.terminal import UsageError
from symbolizer.acquire.jobs import split_units_needed
from symbolizer.cache.disk import default_directory
from symbolizer.packages.registry import Access
from symbolizer.pool.pool import Pool
from symbolizer.settings import Settings
from symbolizer.sources.base import Source
from symbolizer.sources.directory import DirectorySource
from symbolizer.sources.restriction import restrict
from symbolizer.store.origin import Origin
from symbolizer.store.settings import parse_url

if TYPE_CHECKING:
    from symbolizer.sources.archives.source import PullSettings

log = logging.getLogger(__name__)

_DESCRIPTORS_WANTED = 1 << 16


def with_overrides(
    config: SymbolizerConfig,
    *,
    symbols: Iterable[Path | str] | None = None,
    debuginfod: Iterable[str] | None = None,
    stores: Iterable[str] | None = None,
    cache_dir: Path | str | None = None,
) -> SymbolizerConfig:
    """Puts the command line's sources before the file's: directories, then stores, then debuginfod servers."""
    sources = []
    for path in symbols or ():
        if not os.path.exists(path):
            raise UsageError(f"--symbols {path}: no such directory")
        sources.append(SourceConfig(directory=DirectoryConfig(path=Path(path))))
    with _blaming("--store"):
        sources += [SourceConfig(store=StoreConfig(url=parse_url(url) and url)) for url in stores or ()]
    with _blaming("--debuginfod"):
        if urls := [SecretStr(check_http_url(url)) for url in debuginfod or ()]:
            sources.append(SourceConfig(debuginfod=DebuginfodConfig(urls=urls)))
    cache = config.cache.model_copy(update={"directory": Path(cache_dir)}) if cache_dir else config.cache
    return config.model_copy(update={"sources": [*sources, *config.sources], "cache": cache})


class ConfiguredSources:
    """The sources that the configuration lists, each once. One whose section is unchanged outlasts a reload."""

    def __init__(self, is_stage: bool = False) -> None:
        """Only a running stage marks the files that it uses in their stores."""
        self._is_stage = is_stage
        self._by_name: dict[str, tuple[SourceConfig, Source]] = {}

    def update(self, sections: Iterable[SourceConfig]) -> list[Source]:
        """Raises `UsageError`, and then nothing has changed."""
        by_name: dict[str, tuple[SourceConfig, Source]] = {}
        for section in sections:
            for source in _sources(section, self._is_stage):
                if section.match:
                    restrict(source, section.match.file_names)
                first = by_name.get(source.name)
                if first and first[0].match and first[0].match != section.match:
                    raise UsageError(f"the source {source.name} is listed twice, with different values of match")
                old = self._by_name.get(source.name)
                by_name.setdefault(source.name, old if old and old[0] == section else (section, source))
        self._by_name = by_name
        return [source for _, source in by_name.values()]


@asynccontextmanager
async def open_pool(
    config: SymbolizerConfig, first: Iterable[Source] = (), configured: ConfiguredSources | None = None
) -> AsyncIterator[Pool]:
    """The sources in `first` are asked before the configured ones. Raises `UsageError`."""
    _allow_descriptors(2 * config.pool.max_handles)
    sources = [*first, *(configured or ConfiguredSources()).update(config.sources)]
    directory, settings = config.cache.directory or default_directory(), _settings(config)
    async with AsyncExitStack() as stack:
        try:
            pool = await stack.enter_async_context(Pool(sources, directory, settings))
        except OSError as error:
            problem = f"cannot use {directory} as the cache: {error.strerror}"
            if config.cache.directory:
                raise UsageError(problem) from error
            log.warning("Indexes will not be kept, since we %s", problem)
            temporary = stack.enter_context(tempfile.TemporaryDirectory(prefix="otlp-symbolizer-"))
            pool = await stack.enter_async_context(Pool(sources, temporary, settings))
        yield pool


def _sources(section: SourceConfig, is_stage: bool) -> list[Source]:
    """The remote kinds are imported on use: their clients are slow to load."""
    if section.directory:
        return [DirectorySource(section.directory.path)]
    if store := section.store:
        from symbolizer.sources.store import StoreSource

        with _blaming("the symbol store"):
            options = revealed(store.options)
            return [StoreSource(store.url, options, share_indexes=store.share_indexes, marks_use=is_stage)]
    if servers := section.debuginfod:
        from symbolizer.sources.debuginfod import DebuginfodSource

        headers, tls = revealed(servers.headers), client_context(servers.tls)
        proxy = servers.proxy_url.get_secret_value() if servers.proxy_url else None
        with _blaming("debuginfod"):
            return [
                DebuginfodSource(url.get_secret_value(), headers=headers, tls=tls, proxy=proxy, timeout=servers.timeout)
                for url in servers.urls
            ]
    if section.image:
        return [_image_source(section.image, is_stage)]
    repository = section.apt or section.rpm
    return [_repository_source(repository, is_stage)] if repository else []


def _image_source(config: ImageConfig, is_stage: bool) -> Source:
    from symbolizer.sources.image.source import ImageSource

    tls = client_context(config.tls)
    access = Access(
        plain_http=tls is None,
        tls=tls,
        credentials_file=config.credentials_file,
        plain_http_advice="set tls.insecure",
        authority_advice="set tls.ca_file",
        login_advice="add credentials for {host} to credentials_file",
    )
    settings = _pull_settings(config, config.max_layer_bytes, ImageSource.origin, is_stage)
    return ImageSource(config.registries, config.platforms, access, settings)


def _repository_source(config: RepositoryConfig, is_stage: bool) -> Source:
    from symbolizer.packages.apt import AptSuite
    from symbolizer.packages.mirror import Mirror
    from symbolizer.packages.rpm import RpmRepository
    from symbolizer.sources.repository.source import RepositorySource

    mirror = Mirror(config.url.get_secret_value(), revealed(config.headers), client_context(config.tls))
    settings = _pull_settings(config, config.max_disk_bytes // 2, RepositorySource.origin, is_stage)
    if not isinstance(config, AptConfig):
        return RepositorySource(f"rpm:{mirror.name}", mirror, [RpmRepository()], settings)
    components, architectures = config.components or [], config.architectures or []
    name = " ".join([f"apt:{mirror.name}", *config.suites, *components, *architectures])
    suites = [AptSuite(suite, components, architectures) for suite in config.suites]
    return RepositorySource(name, mirror, suites, settings)


def _pull_settings(
    config: ImageConfig | RepositoryConfig, max_archive_bytes: int, origin: Origin, is_stage: bool
) -> "PullSettings":
    from symbolizer.sources.archives.copies import StoreCopies
    from symbolizer.sources.archives.source import PullSettings
    from symbolizer.store.client import Store
    from symbolizer.store.writer import StoreWriter

    copies = None
    if config.copy_to:
        with _blaming("copy_to"):
            store = Store(config.copy_to.url, revealed(config.copy_to.options))
        copies = StoreCopies(StoreWriter(store, origin, split_units_needed), marks_use=is_stage)
    return PullSettings(
        max_archive_bytes=max_archive_bytes, max_disk_bytes=config.max_disk_bytes, timeout=config.timeout, copies=copies
    )


def _settings(config: SymbolizerConfig) -> Settings:
    return Settings(
        max_handles=config.pool.max_handles,
        max_mapped_bytes=config.pool.max_mapped_bytes,
        cache_max_bytes=config.cache.max_bytes,
        max_file_bytes=config.builds.max_file_bytes,
        max_builds=config.builds.max_concurrent,
        build_memory_bytes=config.builds.max_memory_bytes,
        build_timeout=config.builds.timeout,
        **{f"retry_{miss}": seconds for miss, seconds in config.retry_after},
    )


def _allow_descriptors(needed: int) -> None:
    """Each open index takes one, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(max(needed, _DESCRIPTORS_WANTED), hard)), hard))


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{what}: {error}") from None
