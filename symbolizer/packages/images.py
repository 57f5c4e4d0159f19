"""The ELF files of an image in a registry. Every manifest and layer is checked against its digest. All of it blocks."""

import hashlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Annotated, NamedTuple, Protocol

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from symbolizer.packages.downloads import Blob, DownloadError, Unobtainable, Verified, downloading, unpack_download
from symbolizer.packages.references import DIGEST, Reference
from symbolizer.packages.registry import Access, Repository
from symbolizer.packages.streams import Stream, read_exactly
from symbolizer.packages.unpack import Copy, Found, Problem, Unpacker

DEFAULT_PLATFORMS = ("linux/amd64", "linux/arm64")

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)
_LONGEST_MANIFEST = 4 << 20
_INDEX_LEVELS = 2
_MOST_MANIFESTS, _MOST_LAYERS = 32, 256  # of one image. Container runtimes stop at about 127 layers.


class OtherPlatforms(Unobtainable):
    pass


class _Platform(BaseModel):
    os: str = ""
    architecture: str = ""
    variant: str = ""

    def __str__(self) -> str:
        return "/".join(filter(None, (self.os, self.architecture, self.variant)))


class _Descriptor(BaseModel):
    digest: Annotated[str, Field(pattern=f"^{DIGEST}$")]
    size: NonNegativeInt
    platform: _Platform | None = None


class _Manifest(BaseModel):
    """An image, or an index of them."""

    layers: list[_Descriptor] | None = None
    manifests: list[_Descriptor] | None = None


class Variant(NamedTuple):
    """An image as it is built for one platform."""

    platform: str  # empty when no index says
    layers: tuple[Blob, ...]  # the base first


class Manifests(Protocol):
    """Manifests by digest, kept where they cost no request: Docker Hub counts each one as a pull."""

    def get(self, digest: str) -> bytes:
        """Empty if it is not there."""

    def put(self, digest: str, text: bytes) -> None: ...


def read_variants(repository: Repository, platforms: Collection[str], known: Manifests | None) -> list[Variant]:
    """Raises DownloadError."""
    variants: list[Variant] = []
    queue = [(repository.reference.version, "", 0)]
    for version, platform, level in queue:
        manifest = _read_manifest(repository, version, known)
        if manifest.layers is not None:
            if len(manifest.layers) > _MOST_LAYERS:
                raise Unobtainable(f"it has more than {_MOST_LAYERS} layers")
            variants.append(Variant(platform, tuple(Blob(layer.digest, layer.size) for layer in manifest.layers)))
            continue
        if manifest.manifests is None or level == _INDEX_LEVELS:
            raise Unobtainable("its manifest lists no layers: only OCI and Docker schema 2 images can be read")
        if not (chosen := [image for image in manifest.manifests if _is_among(image.platform, platforms)]):
            offered = ", ".join(sorted({str(image.platform) for image in manifest.manifests})) or "nothing"
            raise OtherPlatforms(f"it is built for {offered[:500]}, not {' or '.join(platforms)}")
        queue += [(image.digest, str(image.platform or platform), level + 1) for image in chosen]
        if len(queue) > _MOST_MANIFESTS:
            raise Unobtainable(f"it has more than {_MOST_MANIFESTS} manifests for these platforms")
    return variants


@contextmanager
def open_layer(repository: Repository, layer: Blob) -> Iterator[Stream]:
    """Raises DownloadError, also from the stream."""
    with repository.get(f"blobs/{layer.digest}") as response:
        yield Verified(response, layer, repository.reference.host, f"its layer {layer.digest}")


class ImageReader:
    """Reads whole images, and each layer once: a team's images share their base layers."""

    def __init__(
        self,
        unpacker: Unpacker,
        platforms: Collection[str],
        plain_http: bool,
        skips: Callable[[str, str], bool] = lambda label, digest: False,
        manifests: Manifests | None = None,
    ) -> None:
        """`skips` is given an image's label and a layer's digest, and says whether that layer is not needed."""
        self._unpacker, self._platforms, self._access, self._skips = unpacker, platforms, Access(plain_http), skips
        self._manifests = manifests
        self._seen: set[str] = set()
        # By digest, the path and SHA-256 of each ELF file in the layers that were read without a problem.
        self.layers_read: dict[str, list[tuple[str, str]]] = {}

    def read(self, label: str, reference: Reference) -> Found:
        repository = Repository(reference, self._access)
        try:
            for variant in read_variants(repository, self._platforms, self._manifests):
                for layer in variant.layers:
                    if layer.digest not in self._seen and not self._skips(label, layer.digest):
                        yield from self._read_layer(label, repository, layer)
                    self._seen.add(layer.digest)
        except DownloadError as error:
            yield Problem(label, f"{error}: see --platform" if isinstance(error, OtherPlatforms) else str(error))

    def _read_layer(self, label: str, repository: Repository, layer: Blob) -> list[Copy | Problem]:
        with open_layer(repository, layer) as download:
            found = unpack_download(download, self._unpacker, label)
        copies = [item for item in found if isinstance(item, Copy)]
        if len(copies) == len(found):
            self.layers_read[layer.digest] = [(copy.label.removeprefix(f"{label}!"), copy.sha256) for copy in copies]
        return found


def _is_among(platform: _Platform | None, platforms: Collection[str]) -> bool:
    return platform is None or any(f"{platform}/".startswith(f"{wanted}/") for wanted in platforms)


def _read_manifest(repository: Repository, version: str, known: Manifests | None) -> _Manifest:
    is_pinned = version.startswith("sha256:")
    text = known.get(version) if known and is_pinned else b""
    if is_new := _digest_of(text) != version:
        host = repository.reference.host
        with repository.get(f"manifests/{version}", _MANIFEST_TYPES) as response, downloading(host):
            text = read_exactly(response, _LONGEST_MANIFEST)
    if is_pinned and version != _digest_of(text):
        raise DownloadError(f"its manifest {version} does not match its digest")
    try:
        manifest = _Manifest.model_validate_json(text)
    except ValidationError:
        raise DownloadError("its manifest is not valid") from None
    if known and is_new:
        known.put(_digest_of(text), text)
    return manifest


def _digest_of(text: bytes) -> str:
    return f"sha256:{hashlib.sha256(text).hexdigest()}"
