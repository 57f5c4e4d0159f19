"""The files under `--root` as a symbol source. It reads only those that a profile names, and their debug files."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from pipeline.commands.replay.root.folder import Root
from symbolizer.executables import Defect, ExecutableId, FileFacts, Unusable
from symbolizer.reasons import Reason
from symbolizer.sources.base import Downloads, Findings, Offer, Rejection, Source
from symbolizer.sources.hints import NO_HINTS, Hints
from symbolizer.sources.tree import signature_of, size_of
from symbolizer.store.layout import spell_crc

_DEBUG = "/usr/lib/debug"


class RootSource(Source):
    """The pool matches its files by their ids, like any source's, so a path never decides by itself."""

    remote = False
    reports_changes = True

    def __init__(self, root: Root) -> None:
        self._root, self.name = root, f"--root {str(root.path).encode(errors='replace').decode()}"
        self._contents: dict[Path, FileFacts | Unusable] = {}
        self._by_key: dict[str, list[Offer | Rejection]] = defaultdict(list)  # an id, a checksum or a split unit
        self._recorded_paths: dict[str, str] = {}  # by id

    async def add_programs(self, paths: Collection[str]) -> dict[str, FileFacts | Unusable]:
        """Takes in the files at these recorded paths, and says what each is. A path without a file is left out."""
        files = {path: file for path in paths if (file := self._root.file(path))}
        await self.add_files(files.values())
        found = {path: self._contents[file] for path, file in files.items()}
        programs = {path: facts for path, facts in found.items() if isinstance(facts, FileFacts)}
        self._recorded_paths.update((key, path) for path, facts in programs.items() for key in facts.ids if key)
        await self._add(place for path, facts in programs.items() for place in self._debug_places(path, facts))
        return found

    async def add_files(self, files: Iterable[Path]) -> list[FileFacts | Unusable]:
        files = list(files)
        new = [file for file in dict.fromkeys(files) if file not in self._contents]
        contents = await self.context.inspect_all(new) if new else []
        for file, content in zip(new, contents, strict=True):
            if file not in self._contents:  # another search may have been quicker
                self._contents[file] = content
                self._list(file, content)
        return [self._contents[file] for file in files]

    async def find(self, ids: ExecutableId, downloads: Downloads, hints: Hints = NO_HINTS) -> Findings:
        if ids.gnu:
            await self._add(f"{_DEBUG}/.build-id/{ids.gnu[:2]}/{ids.gnu[2:]}{suffix}" for suffix in (".debug", ""))
        if hints.is_kernel and not self._under(ids):
            await self._add(self._kernel_places())
        return self._under(ids)

    async def find_dwz(self, gnu: str, owner: ExecutableId, downloads: Downloads, hints: Hints) -> Findings:
        if not await self.find(ExecutableId(gnu), downloads):  # Debian links none under .build-id
            places = self._all_in(f"{_DEBUG}/.dwz")
            await self._add([*places, *(place for folder in places for place in self._all_in(folder))])
        return self._under([gnu])

    async def find_split(self, units: Collection[str], owner: ExecutableId, hints: Hints = NO_HINTS) -> Findings:
        for path in {self._recorded_paths[key] for key in owner if key in self._recorded_paths}:
            beside = (place for place in self._all_in(posixpath.dirname(path)) if place.endswith(".dwo"))
            await self._add([f"{path}.dwp", f"{_DEBUG}/{path}.dwp", *beside])
        return self._under(units)

    async def find_linked(self, crc: str, owner: ExecutableId, hints: Hints = NO_HINTS) -> Findings:
        return self._under([crc])

    async def still_holds(self, offer: Offer) -> bool:
        return signature_of(offer.location) == offer.revision

    def _debug_places(self, path: str, facts: FileFacts) -> list[str]:
        """Where gdb and perf look."""
        folder, name = posixpath.split(path)
        names = dict.fromkeys((posixpath.basename(facts.debuglink) or name, f"{name}.debug", name))
        folders = folder, f"{folder}/.debug", f"{_DEBUG}/{folder}", f"{_DEBUG}/{folder.removeprefix('/usr')}"
        return [f"{each}/{name}" for each in folders for name in names]

    def _kernel_places(self) -> list[str]:
        images = (path for folder in ("/boot", f"{_DEBUG}/boot") for path in self._all_in(folder) if "vmlinux" in path)
        return [*images, *(f"{release}/vmlinux" for release in self._all_in(f"{_DEBUG}/lib/modules"))]

    def _all_in(self, folder: str) -> list[str]:
        return [f"{folder}/{name}" for name in self._root.names_in(folder)]

    async def _add(self, paths: Iterable[str]) -> None:
        await self.add_files(filter(None, map(self._root.file, paths)))

    def _under(self, keys: Iterable[str]) -> Findings:
        return list(dict.fromkeys(finding for key in keys for finding in self._by_key.get(key, ())))

    def _list(self, file: Path, content: FileFacts | Unusable) -> None:
        finding: Offer | Rejection
        if isinstance(content, Unusable):
            finding = Rejection(Reason.MALFORMED, f"{file}: {content.detail}", content.defect is Defect.TRUNCATED)
            keys = list(content.ids or ())
        elif signature := signature_of(str(file)):
            finding = Offer(content, str(file), size_of(signature), revision=signature)
            keys = [*content.ids, *content.split_units, spell_crc(content.crc)]
        else:
            return
        for key in filter(None, keys):
            self._by_key[key].append(finding)
