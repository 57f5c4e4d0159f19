"""Symbols from the container images that profiles name, in the registries that the operator lists.

Anyone may put a file with any id in an image. So an image speaks only for the executables whose profiles name it, and
where a profile has an htlhash, only if it holds the very file that ran.
"""

import time
from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import NamedTuple

from cachetools import LRUCache

from symbolizer.executables import ExecutableId, FileFacts, Role
from symbolizer.packages.downloads import Blob, DownloadError, Unobtainable
from symbolizer.packages.images import Variant, open_layer
from symbolizer.packages.references import SCHEME, Reference, parse_reference
from symbolizer.packages.registry import Access, Repository
from symbolizer.reasons import Quality, Reason
from symbolizer.sources.archives.contents import Archive, Contents, ElfFile
from symbolizer.sources.archives.source import ArchiveSource, PullSettings, passing_failure
from symbolizer.sources.base import Downloads, Findings, Rejection, SourceContext
from symbolizer.sources.hints import NO_HINTS, Hints
from symbolizer.sources.image.lookups import ImageLookups
from symbolizer.store.layout import spell_crc
from symbolizer.store.origin import Origin

# A common library runs in many images, and the first one has it. A program on a volume is in none of them.
MOST_IMAGES_FOR_AN_EXECUTABLE = 4
_FAILURES_BEFORE_GIVING_UP = 3
_MOST_REMEMBERED = 50_000

_Found = list[tuple[Archive, ElfFile]]


class _Goal(NamedTuple):
    is_wanted: Callable[[FileFacts], bool]
    is_enough: Callable[[list[FileFacts]], bool] = bool

    def is_met_by(self, found: _Found) -> bool:
        return self.is_enough([file.facts for _, file in found])


@dataclass
class _Setbacks:
    """Why one search may have found less than there is."""

    rejections: list[Rejection] = field(default_factory=list)
    failures: dict[object, str] = field(default_factory=dict)  # by the image or layer that failed

    def note(self, subject: object, image: Reference, error: DownloadError) -> None:
        if isinstance(error, Unobtainable):
            self.rejections.append(Rejection(Reason.NOT_FOUND, f"{image}: {error}"))
        else:
            self.failures[subject] = f"{image}: {error}"

    @property
    def are_too_many(self) -> bool:
        return len(self.failures) >= _FAILURES_BEFORE_GIVING_UP


class ImageSource(ArchiveSource):
    uses_hints = True
    origin, folder, size_limit = Origin.IMAGE, "images", "max_layer_bytes"

    def __init__(
        self, registries: Sequence[str], platforms: Sequence[str], access: Access, settings: PullSettings
    ) -> None:
        """Each of `registries` is as `parse_prefix` gives it."""
        super().__init__(settings)
        self.name = f"image:{','.join(registries)}"
        self._registries, self._platforms, self._access = registries, platforms, access
        self._opened: LRUCache[Reference, None] = LRUCache(_MOST_REMEMBERED)
        self._last_found_on: dict[str, float] = {}  # by platform

    async def start(self, context: SourceContext) -> None:
        await super().start(context)
        self._lookups = ImageLookups(self._access, self._platforms, self.settings, context, self.jobs)

    def may_ask(self, hints: Hints) -> bool:
        return not hints.is_of_the_host and bool(self._listed(hints))

    async def find(self, ids: ExecutableId, downloads: Downloads, hints: Hints = NO_HINTS) -> Findings:
        return await self._find(_Goal(partial(_shares_an_id, ids), partial(_is_full, ids)), ids, hints, is_main=True)

    async def find_dwz(self, gnu: str, owner: ExecutableId, downloads: Downloads, hints: Hints) -> Findings:
        return await self._find(_Goal(lambda facts: facts.ids.gnu == gnu), owner, hints)

    async def find_split(self, units: Collection[str], owner: ExecutableId, hints: Hints) -> Findings:
        wanted = set(units)
        goal = _Goal(
            lambda facts: not wanted.isdisjoint(facts.split_units),
            lambda files: wanted <= {unit for facts in files for unit in facts.split_units},
        )
        return await self._find(goal, owner, hints)

    async def find_linked(self, crc: str, owner: ExecutableId, hints: Hints) -> Findings:
        return await self._find(_Goal(lambda facts: spell_crc(facts.crc) == crc), owner, hints)

    async def _find(self, goal: _Goal, owner: ExecutableId, hints: Hints, is_main: bool = False) -> Findings:
        """The search ends at the first image that holds the executable `owner`."""
        setbacks, found = _Setbacks(), _Found()
        of_owner = _Goal(partial(_is_the_one if _has_htlhash(owner) else _shares_an_id, owner))
        async with aclosing(self._variants(owner, of_owner, hints, setbacks)) as variants:
            async for image, variant in variants:
                holds_owner = await self._search_layers(image, variant, of_owner, setbacks)
                if holds_owner:
                    self._last_found_on[variant.platform] = time.monotonic()
                elif _has_htlhash(owner):
                    if await self._is_known_to_hold(variant, goal):
                        why = f"{image}: it has a file with this id, but not the file that ran"
                        setbacks.rejections.append(Rejection(Reason.NOT_FOUND, why))
                    continue
                if (found := await self._search_layers(image, variant, goal, setbacks)) or holds_owner:
                    break
        offers = await self.take({file.sha256: (layer, file) for layer, file in found}.values())
        if is_main and self._copies:
            ran = {file.facts.ids.htlhash for _, file in found if _is_the_one(owner, file.facts)}
            for htlhash, (_, file) in product(ran - {""}, found):
                await self._copies.vouch(file, htlhash)
        if setbacks.failures and not goal.is_met_by(found):
            raise passing_failure(next(iter(setbacks.failures.values())), offers)
        return offers or sorted(setbacks.rejections, key=lambda one: one.reason is Reason.NOT_FOUND)[:1]

    def _listed(self, hints: Hints) -> list[Reference]:
        """The only way from a profile's text to a request. A bare name such as `nginx` is Docker Hub's."""
        images = filter(None, (parse_reference(SCHEME + name) for name in hints.images))
        prefixes = tuple(f"{prefix}/" for prefix in self._registries)
        return [image for image in images if f"{image.host}/{image.repository}/".startswith(prefixes)]

    async def _variants(
        self, owner: ExecutableId, of_owner: _Goal, hints: Hints, setbacks: _Setbacks
    ) -> AsyncGenerator[tuple[Reference, Variant], None]:
        """What may have run, the likeliest first. A profile does not tell its platform."""
        names: dict[object, list[Reference]] = {}  # containerd may report a digest under another repository
        for image in sorted(self._listed(hints), key=lambda image: (image not in self._opened, not image.is_pinned)):
            names.setdefault(image.version if image.is_pinned else image, []).append(image)
        opened = 0
        for aliases in names.values():
            if opened == MOST_IMAGES_FOR_AN_EXECUTABLE or setbacks.are_too_many:
                return
            errors = {}
            for image in aliases:
                try:
                    variants = await self._variants_of(image, owner, of_owner)
                except DownloadError as error:
                    errors[image] = error
                    continue
                opened, self._opened[image] = opened + 1, None
                for variant in sorted(variants, key=lambda variant: -self._last_found_on.get(variant.platform, 0.0)):
                    yield image, variant
                break
            else:
                for image, failure in errors.items():
                    setbacks.note(image, image, failure)

    async def _variants_of(self, image: Reference, owner: ExecutableId, of_owner: _Goal) -> list[Variant]:
        known = await self._lookups.known_variants(image)
        holding = [variant for variant in known if await self._is_known_to_hold(variant, of_owner)]
        if settled := holding or (known if image.is_pinned else []):
            return settled
        return await self._lookups.current_variants(image, set(owner) - {""})

    async def _is_known_to_hold(self, variant: Variant, goal: _Goal) -> bool:
        known = [await self.known_contents(layer) for layer in variant.layers]
        return any(goal.is_wanted(file.facts) for contents in known if contents for file in contents.files)

    async def _search_layers(self, image: Reference, variant: Variant, goal: _Goal, setbacks: _Setbacks) -> _Found:
        """The known layers first. Then the others from the top down, since a program lies above its base."""
        found, unknown = _Found(), []

        def look_in(layer: Archive, contents: Contents) -> None:
            found.extend((layer, file) for file in contents.files if goal.is_wanted(file.facts))
            if contents.left_out:
                setbacks.rejections.append(Rejection(contents.reason, f"{image}: {contents.left_out}"))

        for layer in (self._layer(image, blob) for blob in reversed(variant.layers)):
            if contents := await self.known_contents(layer.blob):
                look_in(layer, contents)
            elif layer not in setbacks.failures:
                unknown.append(layer)
        for layer in unknown:
            if goal.is_met_by(found) or setbacks.are_too_many:
                break
            try:
                look_in(layer, await self.contents(layer))
            except DownloadError as error:
                setbacks.note(layer, image, error)
        return found

    def _layer(self, image: Reference, blob: Blob) -> Archive:
        """Each pull logs in anew."""
        what = f"the layer {blob.digest[:19]}"
        return Archive(blob, image.host, str(image), what, lambda: open_layer(Repository(image, self._access), blob))


def _has_htlhash(ids: ExecutableId) -> bool:
    return ids.htlhash not in ("", ids.gnu)  # an id of unknown kind is given as both


def _shares_an_id(ids: ExecutableId, facts: FileFacts) -> bool:
    """A file with another GNU id is another program, unless it is the one that ran: a profile may pad the id."""
    if ids.gnu and facts.ids.gnu not in ("", ids.gnu):
        return bool(ids.htlhash) and ids.htlhash == facts.ids.htlhash
    return any(one and one in facts.ids for one in ids)


def _is_the_one(ids: ExecutableId, facts: FileFacts) -> bool:
    """Whether it is the file that ran, as far as the ids tell. Several programs may share a build id."""
    return facts.role is Role.EXECUTABLE and (not _has_htlhash(ids) or ids.htlhash == facts.ids.htlhash)


def _is_full(ids: ExecutableId, files: list[FileFacts]) -> bool:
    """Whether another layer could add nothing, as it could with the debug file of a stripped program."""
    with_lines = [facts for facts in files if facts.quality is Quality.LINES_AND_INLINES]
    has_lines = any(facts.has_dwarf or not facts.is_cgo for facts in with_lines)
    return has_lines and any(_is_the_one(ids, facts) for facts in files)
