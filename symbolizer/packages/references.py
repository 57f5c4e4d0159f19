"""The names of container images, such as `registry.example.com/team/app:1.2`."""

import re
from typing import NamedTuple

DOCKER_HUB = "docker.io"
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
SCHEME = "docker://"
DIGEST = r"sha256:[0-9a-f]{64}"
_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    r"(?:(?P<host>(?:localhost|[\w-]+(?:\.[\w-]+)+|\[[0-9a-fA-F:]+\])(?::\d+)?|[\w-]+:\d+)/)?"
    rf"(?P<repository>{_COMPONENT}(?:/{_COMPONENT})*)(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>{DIGEST}))?",
    re.ASCII,
)


class Reference(NamedTuple):
    host: str
    repository: str
    version: str  # a digest or a tag

    @property
    def is_pinned(self) -> bool:
        return self.version.startswith("sha256:")

    def __str__(self) -> str:
        return f"{self.host}/{self.repository}{'@' if self.is_pinned else ':'}{self.version}"


def parse_reference(text: str) -> Reference | None:
    """Without `docker://`, it needs a host, a tag or a digest: a mistyped path must not be asked of Docker Hub."""
    match = _REFERENCE.fullmatch(text.removeprefix(SCHEME))
    if not match or not (text.startswith(SCHEME) or match["host"] or match["tag"] or match["digest"]):
        return None
    host, repository = canonical_host(match["host"] or DOCKER_HUB), match["repository"]
    if host == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    return Reference(host, repository, match["digest"] or match["tag"] or "latest")


def parse_prefix(text: str) -> str:
    """A host, with or without the first components of a repository, spelled as in a `Reference`. Raises ValueError."""
    match = _REFERENCE.fullmatch(f"{text.rstrip('/')}/x")
    if not (match and match["host"]):
        raise ValueError(
            "expected host[:port] or host[:port]/repository, such as registry.example.com/team, "
            "with no scheme, tag or wildcard; Docker Hub is docker.io"
        )
    return f"{canonical_host(match['host'])}/{match['repository']}".removesuffix("/x")


def canonical_host(host: str) -> str:
    host = host.lower()
    return DOCKER_HUB if host in _HUB_ALIASES else host
