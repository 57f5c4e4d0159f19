"""The ELF files of an image in a registry. Every manifest and layer is checked against its digest. All of it blocks."""

import hashlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from symbolizer.packages.credentials import RegistryError
from symbolizer.packages.references import DIGEST, Reference
from symbolizer.packages.registry import Access, Repository
from symbolizer.packages.streams import Metered, drain, read_exactly
from symbolizer.packages.unpack import Copy, Found, Problem, Unpacker

DEFAULT_PLATFORMS = ("linux/amd64", "linux/arm64")

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)
_LONGEST_MANIFEST = 4 << 20
_INDEX_LEVELS = 2
_MOST_MANIFESTS, _MOST_LAYERS = 32, 256  # of one image. Container runtimes stop at about 127 layers.


class UnusableImage(RegistryError):
    """Asking again would give the same."""


class OtherPlatforms(UnusableImage):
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


class Layer(NamedTuple):
    digest: str
    size: int  # as it is downloaded


class Variant(NamedTuple):
    """An image as it is built for one platform."""

    platform: str  # empty when no index says
    layers: tuple[Layer, ...]  # the base first


def read_variants(repository: Repository, platforms: Collection[str]) -> list[Variant]:
    """Raises RegistryError."""
    variants: list[Variant] = []
    queue = [(repository.reference.version, "", 0)]
    for version, platform, level in queue:
        manifest = _read_manifest(repository, version)
        if manifest.layers is not None:
            if len(manifest.layers) > _MOST_LAYERS:
                raise UnusableImage(f"it has more than {_MOST_LAYERS} layers")
            variants.append(Variant(platform, tuple(Layer(layer.digest, layer.size) for layer in manifest.layers)))
            continue
        if manifest.manifests is None or level == _INDEX_LEVELS:
            raise UnusableImage("its manifest lists no layers: only OCI and Docker schema 2 images can be read")
        if not (chosen := [image for image in manifest.manifests if _is_among(image.platform, platforms)]):
            offered = ", ".join(sorted({str(image.platform) for image in manifest.manifests})) or "nothing"
            raise OtherPlatforms(f"it is built for {offered[:500]}, not {' or '.join(platforms)}")
        queue += [(image.digest, str(image.platform or platform), level + 1) for image in chosen]
        if len(queue) > _MOST_MANIFESTS:
            raise UnusableImage(f"it has more than {_MOST_MANIFESTS} manifests for these platforms")
    return variants


def read_layer(
    repository: Repository,
    layer: Layer,
    unpacker: Unpacker,
    label: str,
    on_read: Callable[[int], None] = lambda _: None,
) -> list[Copy | Problem]:
    """Only its ELF files touch the disk, and none is left there after a failure. Raises RegistryError."""
    found: list[Copy | Problem] = []
    try:
        with repository.get(f"blobs/{layer.digest}") as response:
            blob = Metered(_Blob(response, layer, repository.reference.host), on_read)
            found.extend(unpacker.unpack(label, blob, level=1))
            drain(blob)
    except BaseException:
        for item in found:
            if isinstance(item, Copy):
                item.path.unlink(missing_ok=True)
        raise
    return found


class ImageReader:
    """Reads whole images, and each layer once: a team's images share their base layers."""

    def __init__(
        self,
        unpacker: Unpacker,
        platforms: Collection[str],
        plain_http: bool,
        skips: Callable[[str, str], bool] = lambda label, digest: False,
    ) -> None:
        """`skips` is given an image's label and a layer's digest, and says whether that layer is not needed."""
        self._unpacker, self._platforms, self._access, self._skips = unpacker, platforms, Access(plain_http), skips
        self._seen: set[str] = set()
        # By digest, the path and SHA-256 of each ELF file in the layers that were read without a problem.
        self.layers_read: dict[str, list[tuple[str, str]]] = {}

    def read(self, label: str, reference: Reference) -> Found:
        repository = Repository(reference, self._access)
        try:
            for variant in read_variants(repository, self._platforms):
                for layer in variant.layers:
                    if layer.digest not in self._seen and not self._skips(label, layer.digest):
                        yield from self._read_layer(label, repository, layer)
                    self._seen.add(layer.digest)
        except RegistryError as error:
            yield Problem(label, f"{error}: see --platform" if isinstance(error, OtherPlatforms) else str(error))

    def _read_layer(self, label: str, repository: Repository, layer: Layer) -> list[Copy | Problem]:
        found = read_layer(repository, layer, self._unpacker, label)
        copies = [item for item in found if isinstance(item, Copy)]
        if len(copies) == len(found):
            self.layers_read[layer.digest] = [(copy.label.removeprefix(f"{label}!"), copy.sha256) for copy in copies]
        return found


class _Blob:
    """A layer as it arrives. It raises RegistryError, which the unpacker does not mistake for a damaged archive."""

    def __init__(self, response: HTTPResponse, layer: Layer, host: str) -> None:
        self._response, self._layer, self._host = response, layer, host
        self._digest, self._left = hashlib.sha256(), layer.size

    def read(self, size: int, /) -> bytes:
        with _downloading(self._host):
            data = self._response.read1(size)  # whatever has come, so that a slow download can be stopped
            if not data and self._left:
                raise ConnectionError
        self._digest.update(data)
        self._left -= len(data)
        if self._left < 0 or (not data and f"sha256:{self._digest.hexdigest()}" != self._layer.digest):
            raise RegistryError(f"its layer {self._layer.digest} does not match its digest")
        return data


def _is_among(platform: _Platform | None, platforms: Collection[str]) -> bool:
    return platform is None or any(f"{platform}/".startswith(f"{wanted}/") for wanted in platforms)


def _read_manifest(repository: Repository, version: str) -> _Manifest:
    with repository.get(f"manifests/{version}", _MANIFEST_TYPES) as response, _downloading(repository.reference.host):
        text = read_exactly(response, _LONGEST_MANIFEST)
    if version.startswith("sha256:") and version != f"sha256:{hashlib.sha256(text).hexdigest()}":
        raise RegistryError(f"its manifest {version} does not match its digest")
    try:
        return _Manifest.model_validate_json(text)
    except ValidationError:
        raise RegistryError("its manifest is not valid") from None


@contextmanager
def _downloading(host: str) -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException):
        raise RegistryError(f"the connection to {host} broke during a download") from None
