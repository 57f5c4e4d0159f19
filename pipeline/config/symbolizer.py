"""The `symbolizer` section."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from pipeline.config.base import ByteSize, Duration, Interval, Section, StringList, check_header_name, check_http_url
from pipeline.config.tls import ClientTlsConfig
from symbolizer.packages.references import parse_prefix
from symbolizer.reasons import NameStyle
from symbolizer.settings import Settings
from symbolizer.store.settings import parse_url

_DEFAULT = Settings()


def _secret_http_url(url: SecretStr) -> SecretStr:
    check_http_url(url.get_secret_value())
    return url


def _split_urls(value: Any) -> Any:
    """One string is read as `DEBUGINFOD_URLS` is, whose `ima:` tags are not servers."""
    if not isinstance(value, str):
        return value
    return [url for url in re.split(r"[\s,]+", value) if url and not url.startswith("ima:")]


def _are_base_names(patterns: list[str]) -> list[str]:
    if any(not pattern or "/" in pattern for pattern in patterns):
        raise ValueError("expected patterns without a directory, such as libc.so*: profiles give only base names")
    return patterns


def _as_prefixes(registries: list[str]) -> list[str]:
    return list(dict.fromkeys(map(parse_prefix, registries)))


def _are_platforms(platforms: list[str]) -> list[str]:
    if not all(re.fullmatch(r"linux/\w+(/\w+)?", platform) for platform in platforms):
        raise ValueError("expected platforms such as linux/amd64 or linux/arm/v7")
    return platforms


def _boolean_or_functions(value: Any) -> Any:
    try:
        return value if value == "functions" else TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError("expected true or false, or functions") from None


def _can_be_sent(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    for name, value in headers.items():
        check_header_name(name)
        if not value.get_secret_value().isprintable():
            raise ValueError(f"the value of {name} holds a line break or another control character")
    return headers


def _are_path_parts(names: list[str]) -> list[str]:
    if not all(re.fullmatch(r"[\w.+~/-]+", name) for name in names):
        raise ValueError("expected a list of names as sources.list has them, such as [bookworm-debug]")
    return list(dict.fromkeys(names))


Headers = Annotated[dict[str, SecretStr], AfterValidator(_can_be_sent)]
AptNames = Annotated[StringList, Field(min_length=1), AfterValidator(_are_path_parts)]
Placeholders = Annotated[Literal[True, False, "functions"], BeforeValidator(_boolean_or_functions)]
HttpUrl = Annotated[SecretStr, AfterValidator(_secret_http_url)]  # it may hold a password
LocalPath = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]


class MatchConfig(Section):
    file_names: Annotated[StringList, Field(min_length=1), AfterValidator(_are_base_names)]
    """Patterns with * and ?, such as libc.so*, for the base name of an executable's file."""


class DirectoryConfig(Section):
    path: LocalPath
    """Searched to any depth. Files are known by their content, whatever their names."""
    match: MatchConfig | None = None
    """Ask this source only about these executables."""


class DebuginfodConfig(Section):
    urls: Annotated[
        list[HttpUrl],
        Field(min_length=1),
        BeforeValidator(_split_urls),
        WithJsonSchema({"type": ["array", "string"], "items": {"type": "string"}}),
    ]
    """Servers, asked one after another. Each learns the GNU build ids that it is asked for."""
    headers: Headers = Field(default_factory=dict)
    """Sent with each request, such as Authorization. They do not follow a redirect to another server."""
    tls: ClientTlsConfig = Field(default_factory=ClientTlsConfig)
    """A private CA, or a client certificate."""
    proxy_url: HttpUrl | None = None
    """The proxy. By default HTTP_PROXY, HTTPS_PROXY and NO_PROXY apply."""
    timeout: Interval = 15.0
    """How long a server may stay silent."""
    match: MatchConfig | None = None
    """Ask this source only about these executables."""


class StoreAddress(Section):
    url: Annotated[str, AfterValidator(lambda url: parse_url(url) and url)]
    """Where `upload` put the files: s3://bucket/prefix, gs://, az:// or file:///path."""
    options: dict[str, SecretStr] = Field(default_factory=dict)
    """obstore's settings, such as endpoint and region. Credentials are otherwise found as each cloud's tools do."""


class StoreConfig(StoreAddress):
    share_indexes: bool = False
    """Write the indexes built here to the store, so that other replicas need not build them."""
    match: MatchConfig | None = None
    """Ask this source only about these executables."""

    @model_validator(mode="after")
    def _shares_only_without_match(self) -> Self:
        if self.match and self.share_indexes:
            raise ValueError("share_indexes would give the store every executable's names, so it cannot go with match")
        return self


class ImageConfig(Section):
    registries: Annotated[StringList, Field(min_length=1), AfterValidator(_as_prefixes)]
    """The only places that images are pulled from: host[:port], with or without the start of a repository's path."""
    credentials_file: LocalPath | None = None
    """A mounted pull secret, or another file like Docker's config.json. By default, Docker's and podman's own."""
    platforms: Annotated[StringList, Field(min_length=1), AfterValidator(_are_platforms)] = Field(
        default_factory=lambda: ["linux/amd64", "linux/arm64"]
    )
    """What the fleet runs on. A profile does not say, so these are tried in turn."""
    copy_to: StoreAddress | None = None
    """A store that gets the files of each pulled layer, so that other replicas need not pull it."""
    max_layer_bytes: ByteSize = 4 << 30
    """A larger layer is not pulled."""
    max_disk_bytes: ByteSize = 8 << 30
    """Disk for pulled files, beside cache.max_bytes. The ELF files of one layer may take a quarter of it."""
    timeout: Interval = 600.0
    """How long one layer may take."""
    tls: ClientTlsConfig = Field(default_factory=ClientTlsConfig)
    """A private CA, or a client certificate. With insecure, the registries are reached by plain HTTP."""
    match: MatchConfig | None = None
    """Ask this source only about these executables."""


class RepositoryConfig(Section):
    url: HttpUrl
    """The folder that holds dists/ for apt, or repodata/ for rpm. No request carries a build id."""
    headers: Headers = Field(default_factory=dict)
    """Sent with each request, such as Authorization. They do not follow a redirect to another server."""
    tls: ClientTlsConfig = Field(default_factory=ClientTlsConfig)
    """A private CA, or a client certificate."""
    copy_to: StoreAddress | None = None
    """A store that gets the files of each fetched package, and keeps them after the repository has dropped it."""
    max_disk_bytes: ByteSize = 8 << 30
    """Disk for fetched files, beside cache.max_bytes. The ELF files of one package may take a quarter of it."""
    timeout: Interval = 600.0
    """How long one index or package may take."""
    match: MatchConfig | None = None
    """Ask this source only about these executables."""


class AptConfig(RepositoryConfig):
    suites: AptNames
    """Such as bookworm-debug. One that ends with a slash, such as ./, is the folder of a flat repository."""
    components: AptNames | None = None
    """By default, all that the Release file lists."""
    architectures: AptNames | None = None
    """By default amd64 and arm64, as far as the mirror has them."""


class SourceConfig(Section):
    """One kind of source."""

    directory: DirectoryConfig | None = None
    """A directory on this machine."""
    debuginfod: DebuginfodConfig | None = None
    """debuginfod servers."""
    store: StoreConfig | None = None
    """An object store that `upload` fills."""
    image: ImageConfig | None = None
    """The container images that the profiles name."""
    apt: AptConfig | None = None
    """The debug packages of an apt repository."""
    rpm: RepositoryConfig | None = None
    """The debuginfo packages of an rpm repository."""

    @property
    def match(self) -> MatchConfig | None:
        match: MatchConfig | None = next(kind.match for _, kind in self if kind)
        return match

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if sum(kind is not None for _, kind in self) != 1:
            raise ValueError("each source is exactly one of directory, debuginfod, store, image, apt and rpm")
        return self


class CacheConfig(Section):
    directory: LocalPath | None = None
    """Holds the indexes, and may be shared by processes. By default, otlp-symbolizer in $XDG_CACHE_HOME or ~/.cache."""
    max_bytes: ByteSize = _DEFAULT.cache_max_bytes
    """Beyond this, the indexes unused for longest are deleted."""


class PoolConfig(Section):
    max_handles: int = Field(default=_DEFAULT.max_handles, gt=0)
    """How many indexes stay open. Each takes one file descriptor."""
    max_mapped_bytes: ByteSize = _DEFAULT.max_mapped_bytes
    """How many bytes of indexes stay mapped."""


class BuildsConfig(Section):
    max_concurrent: int | None = Field(default=None, gt=0)
    """How many indexes are built at once. By default one for each core, up to 4."""
    max_memory_bytes: ByteSize | None = None
    """Memory for all builds together. By default, what the container's limit leaves."""
    max_file_bytes: ByteSize = _DEFAULT.max_file_bytes
    """A larger symbol file is neither downloaded nor read."""
    timeout: Interval = _DEFAULT.build_timeout
    """How long one build may take."""


class RetryAfterConfig(Section):
    missing: Interval = _DEFAULT.retry_missing
    """When to ask a remote source again for a file that it lacked, or for a better one."""
    failed: Interval = _DEFAULT.retry_failed
    """The longest pause after a passing failure. Pauses start at a second and double."""
    malformed: Interval = _DEFAULT.retry_malformed
    """When to try a damaged file again. One that changes in a directory is tried at once."""
    too_large: Interval = _DEFAULT.retry_too_large
    """When to try again a file that broke a limit on size, memory or time."""


class SymbolizerConfig(Section):
    sources: list[SourceConfig] = Field(default_factory=list)
    """Where symbol files are looked for, in order."""
    max_wait: Duration = 30.0
    """How long batches wait for a new executable, counted once for each executable."""
    names: NameStyle = NameStyle.FULL
    """C++ and Rust names: full, short (no parameters or template arguments) or none (left mangled)."""
    placeholders: Placeholders = False
    """For backends that hide unnamed frames: name them after their file, as [libfoo.so], or one for each function."""
    kernel_frames: bool = True
    """Add lines and inlined calls to kernel frames, when a source has the kernel's debug file."""
    cache: CacheConfig = Field(default_factory=CacheConfig)
    """Indexes on disk."""
    pool: PoolConfig = Field(default_factory=PoolConfig)
    """Indexes in memory."""
    builds: BuildsConfig = Field(default_factory=BuildsConfig)
    """Limits on the child processes that build indexes."""
    retry_after: RetryAfterConfig = Field(default_factory=RetryAfterConfig)
    """How long each kind of miss is remembered."""
