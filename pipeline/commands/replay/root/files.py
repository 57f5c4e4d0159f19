"""Finds each mapping's file under `--root`, and gives the mappings without a build id those of their files."""

import posixpath
import tempfile
from pathlib import Path

from pipeline.commands.replay.binaries import ids_to_give, is_another_build, needs_vouching
from pipeline.commands.replay.inputs.pieces import Piece
from pipeline.commands.replay.root.folder import Root
from pipeline.commands.replay.root.segments import is_inner_part, is_whole_code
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
        self._fitted: set[tuple[str, str]] = set()  # an input and a path, of which a mapping was the whole code
        self._scratch = tempfile.TemporaryDirectory(prefix="otlp-symbolizer-")

    def close(self) -> None:
        self._scratch.cleanup()

    async def find(self, batch: Completion, piece: Piece, pool: Pool) -> None:
        mappings = [mapping for mapping in batch.mappings if _may_have_a_file(mapping)]
        await self._look_at({*(mapping.path.removesuffix(_DELETED) for mapping in mappings), *batch.programs()})
        on_trust: dict[Mapped, ExecutableId] = {}
        for mapping in mappings:
            content = self._contents[mapping.path.removesuffix(_DELETED)]
            if not isinstance(content, FileFacts):
                self._remark_on_no_file(mapping, content)
            elif is_another_build(mapping.ids, content.ids):
                own = content.ids.gnu or content.ids.go or "without an id"
                self._remarks[mapping.path] = f"The file under --root is another build ({own}). {_OLD_COPIES}"
            elif content.ids.gnu.startswith(mapping.ids.gnu) and 0 < len(mapping.ids.gnu) < len(content.ids.gnu):
                batch.give_ids(mapping, ExecutableId(content.ids.gnu))  # perf cut it short
            elif needs_vouching(mapping.ids, ids_to_give(content)):
                if doubt := self._doubt(batch, mapping, content, piece):
                    self._remarks[mapping.path] = doubt
                else:
                    on_trust[mapping] = ids_to_give(content)
        if on_trust:
            await self._give_ids(batch, piece.source, pool, on_trust)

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

    def _doubt(self, batch: Completion, mapping: Mapped, facts: FileFacts, piece: Piece) -> str:
        if facts.role is not Role.EXECUTABLE:
            return "The file under --root holds no code, so it is not the one that ran."
        if mapping.path.endswith(_DELETED):
            return "It was deleted while it ran, so the file under --root may be another build."
        if HAS_REUSED_PATH in batch.attributes_of(mapping):
            return "Several files had this path while perf recorded. With --buildid-mmap it tells them apart."
        if mapping.path == VDSO and mapping.limit < 1 << 32:
            return "It is the vdso of a 32-bit process."
        written = file.stat().st_mtime_ns if (file := self._root.file(mapping.path)) else 0
        # Both sides of a comparison may have one path, and the file there can be of only one build.
        if piece.is_base and written > piece.file_time:
            return "The file under --root is newer than the profile of --base, so it may be another build."
        if self._root.is_this_machine and 0 < piece.file_ctime < written:  # elsewhere, a newer file is a copy
            return "The file was written after the profile, so it may be another build. If it is not, pass --binary."
        return ""

    async def _give_ids(self, batch: Completion, source: str, pool: Pool, files: dict[Mapped, ExecutableId]) -> None:
        """Only an index tells a file's segments: this process parses no executable."""
        names = {ids: posixpath.basename(mapping.path) for mapping, ids in files.items()}
        pool.finder.hint({ids: Hints((names[ids],)) for ids in pool.finder.needs_hints(names)})
        async with pool.lease(names) as indexes:
            reasons = {ids: answer for ids, answer in indexes.items() if not isinstance(answer, Index)}
            images = {one: index.image for one, ids in files.items() if isinstance(index := indexes[ids], Index)}
        whole = {mapping for mapping, image in images.items() if is_whole_code(image, mapping)}
        self._fitted.update((source, mapping.path) for mapping in whole)
        for mapping, ids in files.items():
            if mapping not in images:
                self._remarks[mapping.path] = f"The file under --root gives no names ({reasons[ids]})."
            elif mapping in whole or (
                (source, mapping.path) in self._fitted and is_inner_part(images[mapping], mapping)
            ):
                batch.give_ids(mapping, ids)
            else:
                self._remarks[mapping.path] = "The file under --root is another build: its segments do not fit."


def _may_have_a_file(mapping: Mapped) -> bool:
    is_made_up = (mapping.path[:1] in ("", "[") and mapping.path != VDSO) or JIT_MAP.fullmatch(mapping.path)
    # A kernel module has no segments, so only its build id can show that it is the one.
    return not is_made_up and (any(mapping.ids) or not is_kernel_path(mapping.path))
