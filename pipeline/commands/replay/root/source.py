"""The files under `--root` as a symbol source. It reads only those that a profile names, and their debug files."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from pipeline.commands.replay.root.folder import Root
from symbolizer.executables import ExecutableId, FileFacts, Unusable
from symbolizer.reasons import Reason
from symbolizer.sources.base import Downloads, Findings, Offer, Rejection, Source, SourceContext
from symbolizer.sources.catalog import Catalog, Listing
from symbolizer.sources.hints import NO_HINTS, Hints
from symbolizer.sources.tree import Signature, signature_of, size_of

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

    async def start(self, context: SourceContext) -> None:
        await super().start(context)
        self._catalog, self._is_saved = Catalog(context.cache, self.name), True
        self._catalog.load()

    async def close(self) -> None:
        with suppress(OSError):  # then the files are read again next time
            (self._catalog.keep if self._is_saved else self._catalog.save)()

    async def add_programs(self, paths: Collection[str]) -> dict[str, FileFacts | Unusable]:
        """Takes in the files at these recorded paths, and says what each is. A path without a file is left out."""
        files = {path: file for path in paths if (file := self._root.file(path))}
        await self.add_files(files.values())
        found = {path: self._contents[file] for path, file in files.items()}
        programs = {path: facts for path, facts in found.items() if isinstance(facts, FileFacts)}
        self._recorded_paths.update((key, path) for path, facts in programs.items() for key in facts.ids if key)
        await self._add(place for path, facts in programs.items() for place in self._debug_places(path, facts))
        # An earlier batch may have had one of these at a path where it was missing.
        self.context.changed([key for facts in programs.values() for key in facts.ids if key])
        return found

    async def add_files(self, files: Iterable[Path]) -> list[FileFacts | Unusable]:
        """What a file is stays in the cache, so that a second run starts no child to read it."""
        files, listings = list(files), self._catalog.listings
        new = {file: signature_of(str(file)) or Signature("0") for file in files if file not in self._contents}
        unread = [file for file in new if str(file) not in listings or listings[str(file)].signature != new[file]]
        for file, content in zip(unread, await self.context.inspect_all(unread) if unread else (), strict=True):
            self._catalog.put(str(file), Listing.of(new[file], content))
            self._is_saved = False
        for file in new:
            if file not in self._contents:  # another search may have been quicker
                self._list(file, listings[str(file)])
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

    def _list(self, file: Path, listing: Listing) -> None:
        self._contents[file] = listing.content
        for key in listing.ids:
            if isinstance(content := self._contents[file], FileFacts):
                size = size_of(listing.signature)
                self._by_key[key].append(Offer(content, str(file), size, revision=listing.signature))
            else:
                self._by_key[key].append(Rejection(Reason.MALFORMED, f"{file}: {content.detail}"))
