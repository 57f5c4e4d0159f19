"""The `Release` and `Packages` files of an apt repository.

python-debian reads these too, but it is under the GPL, and holds a paragraph of any size in memory.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from symbolizer.packages.repositories import LONGEST_ENTRY, PackageIndex, RepositoryFile

DEFAULT_ARCHITECTURES = ("amd64", "arm64")

_FIELD = re.compile(r"^([\w-]+):(.*(?:\n[ \t].*)*)", re.MULTILINE)
_BETWEEN_PARAGRAPHS = re.compile(rb"\n[ \t\r]*\n")
_ENDINGS = (".xz", ".zst", ".gz", ".bz2", "")  # the smallest first
_INDEX = re.compile(
    r"(?P<name>(?:(?P<component>.+)/binary-(?P<architecture>[^/]+)/)?Packages)(?P<ending>\.(?:xz|zst|gz|bz2)|)"
)


@dataclass(frozen=True)
class AptSuite:
    suite: str  # as in sources.list, one that ends with a slash is a flat repository's folder
    components: Collection[str] = ()  # by default, all
    architectures: Collection[str] = ()

    @property
    def start_paths(self) -> tuple[str, ...]:
        return f"{self._folder}InRelease", f"{self._folder}Release"

    def indexes(self, document: str) -> list[PackageIndex]:
        release = _fields(document)
        if not (algorithm := next((name for name in ("sha256", "sha512") if name in release), None)):
            raise ValueError("it is no Release file with SHA256 checksums")
        listed = [
            (index, file)
            for words in map(str.split, release[algorithm].splitlines())
            if len(words) == 3 and (index := _INDEX.fullmatch(words[2])) and "/debian-installer/" not in words[2]
            if (file := RepositoryFile.of(self._folder + words[2], algorithm, words[0], words[1]))
        ]
        self._check_choices([index for index, _ in listed])
        forms: dict[tuple[str, str], list[RepositoryFile]] = {}
        for index, file in sorted(listed, key=lambda pair: _ENDINGS.index(pair[0]["ending"])):
            if self._is_chosen(index):
                # Mirrors often carry fewer architectures than their Release file lists.
                group = "" if self.architectures else index["architecture"] or ""
                by_hash = [_by_hash(file)] if release.get("acquire-by-hash") == "yes" else []
                forms.setdefault((index["name"], group), []).extend([*by_hash, file])
        if not forms:
            raise ValueError(f"it lists no Packages file for {' or '.join(self._architectures)}")
        return [PackageIndex(self._folder + name, tuple(files), group) for (name, group), files in forms.items()]

    def packages(self, index: Iterable[bytes]) -> Iterator[tuple[RepositoryFile | None, list[str]]]:
        rest = b""
        for piece in chain(index, [b"\n\n"]):
            *paragraphs, rest = _BETWEEN_PARAGRAPHS.split(rest + piece)
            if len(rest) > LONGEST_ENTRY:
                raise ValueError(f"one package's entry is longer than the limit of {LONGEST_ENTRY:,} bytes")
            for paragraph in paragraphs:
                if b"build-ids:" in paragraph.lower():
                    fields = _fields(paragraph.decode(errors="replace"))
                    algorithm = "sha256" if "sha256" in fields else "sha512"
                    path, digits, size = (fields.get(name, "") for name in ("filename", algorithm, "size"))
                    yield RepositoryFile.of(path, algorithm, digits, size), fields.get("build-ids", "").split()

    @property
    def _folder(self) -> str:
        return self.suite.removeprefix("./").lstrip("/") if self.suite.endswith("/") else f"dists/{self.suite}/"

    @property
    def _architectures(self) -> Collection[str]:
        return self.architectures or DEFAULT_ARCHITECTURES

    def _is_chosen(self, index: re.Match[str]) -> bool:
        is_of_a_component = not self.components or index["component"] in self.components
        return not index["component"] or (is_of_a_component and index["architecture"] in self._architectures)

    def _check_choices(self, listed: list[re.Match[str]]) -> None:
        for kind, chosen in (("component", self.components), ("architecture", self.architectures)):
            offered = sorted({index[kind] for index in listed if index[kind]})
            if offered and (lacking := [name for name in chosen if name not in offered]):
                raise ValueError(f"it has no {kind} {lacking[0]}, only {', '.join(offered)[:300]}")


def _fields(paragraph: str) -> dict[str, str]:
    """By their names in lower case. The lines of `InRelease`'s signature hold no field that we use."""
    return {name.lower(): value.strip() for name, value in _FIELD.findall(paragraph)}


def _by_hash(file: RepositoryFile) -> RepositoryFile:
    """A path whose content does not change while the mirror is being updated."""
    algorithm, _, digits = file.blob.digest.partition(":")
    return file._replace(path=f"{file.path.rpartition('/')[0]}/by-hash/{algorithm.upper()}/{digits}")
