"""The `repomd.xml` and `primary.xml` files of an rpm repository."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from symbolizer.packages.repositories import LONGEST_ENTRY, PackageIndex, RepositoryFile

_REPO, _COMMON, _RPM = (f"{{http://linux.duke.edu/metadata/{name}}}" for name in ("repo", "common", "rpm"))
_STEP_BYTES = 64 << 10  # elements take ten times the memory of their text


@dataclass(frozen=True)
class RpmRepository:
    start_paths = ("repodata/repomd.xml",)

    def indexes(self, document: str) -> list[PackageIndex]:
        for data in _entries([document.encode()], f"{_REPO}data"):
            if data.get("type") == "primary" and (file := _file(data, _REPO, data.findtext(f"{_REPO}size", ""))):
                return [PackageIndex("repodata/primary.xml", (file,))]
        raise ValueError("it lists no primary index with a size and a SHA checksum")

    def packages(self, index: Iterable[bytes]) -> Iterator[tuple[RepositoryFile | None, list[str]]]:
        for package in _entries(index, f"{_COMMON}package"):
            provided = (entry for provides in package.iter(f"{_RPM}provides") for entry in provides)
            if ids := [entry.get("ver", "") for entry in provided if entry.get("name") == "debuginfo(build-id)"]:
                yield _file(package, _COMMON, _attribute(package, f"{_COMMON}size", "package")), ids


def _entries(pieces: Iterable[bytes], tag: str) -> Iterator[Element]:
    """The root's children with this tag. Each is forgotten once the next is asked for."""
    parser: Any = XMLPullParser(("start", "end"))
    root, unfinished, before = None, 0, b""
    steps = (piece[at : at + _STEP_BYTES] for piece in pieces for at in range(0, len(piece), _STEP_BYTES))
    try:
        for step in steps:
            if root is None and b"<!ENTITY" in before + step:
                raise ValueError("it declares XML entities, which no repository needs")
            if (unfinished := unfinished + len(step)) > LONGEST_ENTRY:
                raise ValueError(f"one package's entry is longer than the limit of {LONGEST_ENTRY:,} bytes")
            parser.feed(step)
            before = step
            for event, element in parser.read_events():
                root = element if root is None else root
                if event == "end" and element.tag == tag:
                    yield element
                    unfinished = 0
                    root.clear()
        parser.close()
    except (ParseError, LookupError) as error:
        raise ValueError(f"it is not valid XML: {error}") from None


def _file(entry: Element, namespace: str, size: str) -> RepositoryFile | None:
    path = _attribute(entry, f"{namespace}location", "href")
    algorithm = _attribute(entry, f"{namespace}checksum", "type")
    digits = entry.findtext(f"{namespace}checksum", "").strip()
    return RepositoryFile.of(path, "sha1" if algorithm == "sha" else algorithm, digits, size.strip())


def _attribute(entry: Element, tag: str, name: str) -> str:
    return "" if (child := entry.find(tag)) is None else child.get(name, "")
