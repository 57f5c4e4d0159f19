"""Prepares a batch for naming with what only the recorded machine has: its files, its JIT maps and its kernel."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.commands.replay.inputs.pieces import Piece
from pipeline.commands.replay.root.files import MappedFiles
from pipeline.commands.replay.root.folder import Root, read_text
from pipeline.commands.replay.root.jit import JitMap
from pipeline.commands.replay.root.kallsyms import KernelSymbols, NoKernelSymbols
from stages.errors import UnsupportedRevision
from stages.formats.perf.names import INHERITED_FROM, JIT_MAP, KERNEL, is_kernel_path, jit_map_path
from stages.samples.attributes import elements
from stages.samples.completing import Completion, Mapped
from symbolizer.index.reader import Index
from symbolizer.pool.pool import Pool
from symbolizer.sources.base import Source
from symbolizer.sources.hints import Hints
from symbolizer.sources.tree import Signature, signature_of


class Completer:
    def __init__(self, root: Root | None, directories: Sequence[Path], asks_for_kernel: bool) -> None:
        """Without a root, the kernel's names can still come from perf's cache in `directories`, or from a source."""
        self.remarks: dict[str, str] = {}  # by recorded path: why what was at hand did not name it
        self._root, self._asks_for_kernel = root, asks_for_kernel
        self._files = MappedFiles(root, self.remarks) if root else None
        self._kernel = KernelSymbols(root, directories)
        self._jit_maps: dict[Path, tuple[Signature | None, JitMap]] = {}

    @property
    def sources(self) -> list[Source]:
        return [self._files.source] if self._files else []

    def close(self) -> None:
        if self._files:
            self._files.close()

    async def complete(self, piece: Piece, pool: Pool) -> bytes:
        """Raises MalformedBatch."""
        if not (self._root or KERNEL.encode() in piece.data):
            return piece.data
        try:
            batch = Completion(piece.data)
        except UnsupportedRevision:
            return piece.data
        if self._files:
            await self._files.find(batch, piece, pool)
        kernel = next((mapping for mapping in batch.mappings if mapping.path.startswith(KERNEL)), None)
        for mapping in batch.mappings:
            if self._root and JIT_MAP.fullmatch(mapping.path) and (addresses := batch.unnamed_addresses(mapping)):
                batch.give_names(mapping, self._jit_names(self._root, batch, mapping, addresses))
            elif is_kernel_path(mapping.path) and (addresses := batch.unnamed_addresses(mapping)):
                names = self._listed_names(mapping, kernel, addresses)
                batch.give_names(mapping, names or await self._indexed_names(mapping, addresses, pool))
        return batch.message()

    def _jit_names(self, root: Root, batch: Completion, mapping: Mapped, addresses: list[int]) -> dict[int, bytes]:
        """What a forked process does not list itself, it has from before the fork."""
        ancestors = elements(batch.attributes_of(mapping).get(INHERITED_FROM, ()))
        paths = mapping.path, *(jit_map_path(pid) for pid in ancestors if isinstance(pid, int))
        maps = [self._jit_map(file) for path in paths if (file := root.file(path))]
        listed = {at: next((code for code in maps if code.count_at(at)), None) for at in addresses}
        if not maps:
            self.remarks[mapping.path] = f"There is no file {mapping.path} under --root."
        elif any(code and code.count_at(at) > 1 for at, code in listed.items()):
            self.remarks[mapping.path] = "The map gives some addresses to several functions, so those stay unnamed."
        self.remarks.setdefault(mapping.path, "The map under --root does not list these addresses, or cannot be read.")
        return {address: code.name_at(address) for address, code in listed.items() if code}

    def _jit_map(self, file: Path) -> JitMap:
        signature = signature_of(str(file))  # it grows while its process runs
        if file not in self._jit_maps or self._jit_maps[file][0] != signature:
            self._jit_maps[file] = signature, JitMap(read_text(file))
        return self._jit_maps[file][1]

    def _listed_names(self, mapping: Mapped, kernel: Mapped | None, addresses: list[int]) -> dict[int, bytes]:
        try:
            name_at = self._kernel.names_for(mapping, kernel)
        except NoKernelSymbols as error:
            self.remarks[mapping.path] = str(error)
            return {}
        return {address: name_at(address) for address in addresses} if name_at else {}

    async def _indexed_names(self, mapping: Mapped, addresses: list[int], pool: Pool) -> dict[int, bytes]:
        """The stages add lines to a kernel frame only if it has a name. perf's addresses are exact, so give it one."""
        if not (self._asks_for_kernel and mapping.ids.gnu and mapping.path == f"{KERNEL}_text"):
            return {}
        pool.finder.hint({ids: Hints(("vmlinux",), is_kernel=True) for ids in pool.finder.needs_hints([mapping.ids])})
        async with pool.lease([mapping.ids]) as indexes:
            index = indexes[mapping.ids]
            if not isinstance(index, Index) or (base := index.image.kernel_base) is None:
                return {}
            found = {at: index.tables.outermost_names((base + at - mapping.start) % 2**64) for at in addresses}
        return {address: names[1] or names[0] for address, names in found.items() if names}
