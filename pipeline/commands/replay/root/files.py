"""Finds each mapping's file under `--root`, and gives the mappings without a build id those of their files."""

import posixpath
import tempfile
from pathlib import Path

from pipeline.commands.replay.binaries import ids_to_give
from pipeline.commands.replay.root.folder import Root
from pipeline.commands.replay.root.kallsyms import is_same_id
from pipeline.commands.replay.root.segments import could_be_mapped
from pipeline.commands.replay.root.source import RootSource
from stages.formats.perf.names import HAS_REUSED_PATH, JIT_MAP, VDSO, is_kernel_path
from stages.samples.completing import Completion, Mapped
from symbolizer.common.vdso import own_vdso
from symbolizer.executables import ExecutableId, FileFacts, Role, Unusable
from symbolizer.index.reader import Index
from symbolizer.pool.pool import Pool
from symbolizer.sources.hints import Hints

_DELETED = " (deleted)"
_OLD_COPIES = "perf record keeps a copy of the one that ran, which --symbols ~/.debug finds."


class MappedFiles:
    def __init__(self, root: Root, remarks: dict[str, str]) -> None:
        """`remarks` gets a sentence for each recorded path whose file is of no use."""
        self.source, self._root, self._remarks = RootSource(root), root, remarks
        self._contents: dict[str, FileFacts | Unusable | None] = {}
        self._scratch = tempfile.TemporaryDirectory(prefix="otlp-symbolizer-")

    def close(self) -> None:
        self._scratch.cleanup()

    async def find(self, batch: Completion, pool: Pool, unchanged_since: int | None) -> None:
        """Without a build id, a file must be no newer than `unchanged_since`, if that is given."""
        mappings = [mapping for mapping in batch.mappings if _may_have_a_file(mapping)]
        await self._look_at({*(mapping.path.removesuffix(_DELETED) for mapping in mappings), *batch.programs()})
        on_trust: dict[Mapped, ExecutableId] = {}
        for mapping in mappings:
            content = self._contents[mapping.path.removesuffix(_DELETED)]
            if not isinstance(content, FileFacts):
                self._remark_on_no_file(mapping, content)
            elif _is_another_build(mapping.ids, content.ids):
                own = content.ids.gnu or content.ids.go or "without an id"
                self._remarks[mapping.path] = f"The file under --root is another build ({own}). {_OLD_COPIES}"
            elif _lacks_an_id(mapping.ids, content.ids):
                if doubt := self._doubt(batch, mapping, content, unchanged_since):
                    self._remarks[mapping.path] = doubt
                else:
                    on_trust[mapping] = ids_to_give(content)
        if on_trust:
            await self._give_ids(batch, pool, on_trust)

    async def _look_at(self, paths: set[str]) -> None:
        new = sorted(paths - self._contents.keys())
        found = await self.source.add_programs([path for path in new if path != VDSO])
        if VDSO in new and self._root.is_this_machine:
            (copy := Path(self._scratch.name, "vdso")).write_bytes(own_vdso())
            [found[VDSO]] = await self.source.add_files([copy])
        self._contents.update((path, found.get(path)) for path in new)

    def _remark_on_no_file(self, mapping: Mapped, content: Unusable | None) -> None:
        if content:
            self._remarks[mapping.path] = f"The file under --root is of no use: {content.detail}."
        elif mapping.path != VDSO:
            self._remarks[mapping.path] = f"There is no file {mapping.path} under --root."

    def _doubt(self, batch: Completion, mapping: Mapped, facts: FileFacts, unchanged_since: int | None) -> str:
        if facts.role is not Role.EXECUTABLE:
            return "The file under --root holds no code, so it is not the one that ran."
        if mapping.path.endswith(_DELETED):
            return "It was deleted while it ran, so the file under --root may be another build."
        if HAS_REUSED_PATH in batch.attributes_of(mapping):
            return "Several files had this path while perf recorded. With --buildid-mmap it tells them apart."
        if mapping.path == VDSO and mapping.limit < 1 << 32:
            return "It is the vdso of a 32-bit process."
        file = self._root.file(mapping.path)
        if unchanged_since is not None and file and file.stat().st_mtime_ns > unchanged_since:
            return "The file under --root is newer than the profile of --base, so it may be another build."
        return ""

    async def _give_ids(self, batch: Completion, pool: Pool, files: dict[Mapped, ExecutableId]) -> None:
        """Only an index tells a file's segments: this process parses no executable."""
        names = {ids: posixpath.basename(mapping.path) for mapping, ids in files.items()}
        pool.finder.hint({ids: Hints((names[ids],)) for ids in pool.finder.needs_hints(names)})
        async with pool.lease(names) as indexes:
            for mapping, ids in files.items():
                if not isinstance(index := indexes[ids], Index):
                    self._remarks[mapping.path] = f"The file under --root gives no names ({index})."
                elif could_be_mapped(index.image, mapping):
                    batch.give_ids(mapping, ids)
                else:
                    self._remarks[mapping.path] = "The file under --root is another build: its segments do not fit."


def _may_have_a_file(mapping: Mapped) -> bool:
    is_made_up = (mapping.path[:1] in ("", "[") and mapping.path != VDSO) or JIT_MAP.fullmatch(mapping.path)
    # A kernel module has no segments, so only its build id can show that it is the one.
    return not is_made_up and (any(mapping.ids) or not is_kernel_path(mapping.path))


def _is_another_build(recorded: ExecutableId, own: ExecutableId) -> bool:
    if recorded.gnu and recorded.gnu != own.htlhash:
        return not (own.gnu and is_same_id(recorded.gnu, own.gnu))
    return bool(recorded.go) and recorded.go != own.go


def _lacks_an_id(recorded: ExecutableId, own: ExecutableId) -> bool:
    """A Go id that was set by hand is as good as none."""
    gnu, go, _ = own.identifying()
    return not any(recorded) or not (recorded.htlhash or gnu or go)
