"""Symbols from the container images that profiles name, in the registries that the operator lists."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cachetools import LRUCache

from symbolizer.executables import REDACTED, ExecutableId, FileFacts, Role
from symbolizer.packages.downloads import DownloadError, Unobtainable
from symbolizer.packages.images import Variant
from symbolizer.packages.references import SCHEME, Reference, parse_reference
from symbolizer.reasons import Quality, Reason, SourceUnavailable
from symbolizer.sources.base import Findings, NewFile, Offer, PartlyAnswered, Rejection, Source, SourceContext
from symbolizer.sources.hints import NO_HINTS, Hints
from symbolizer.sources.image.cache import ImageCache
from symbolizer.sources.image.layers import Contents, ElfFile, Origin
from symbolizer.store.layout import spell_crc

# A common library runs in many images, and the first one has it. A program on a volume is in none of them.
MOST_IMAGES_FOR_AN_EXECUTABLE = 4
_FAILURES_BEFORE_GIVING_UP = 3
_IN_NO_IMAGE = ("linux-vdso", "linux-gate", "[vdso]")
_MOST_REMEMBERED = 50_000


@dataclass(frozen=True, kw_only=True)
class _ImageOffer(Offer):
    origin: Origin


@dataclass
class _Search:
    """What is sought, and what the layers have given so far."""

    is_wanted: Callable[[FileFacts], bool]
    is_enough: Callable[[list[FileFacts]], bool]
    before_a_pull: Callable[[], object] = lambda: None
    offers: dict[str, _ImageOffer] = field(default_factory=dict)
    rejections: list[Rejection] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def files(self) -> list[FileFacts]:
        return [offer.facts for offer in self.offers.values()]

    @property
    def is_over(self) -> bool:
        return self.is_enough(self.files) or len(self.failures) >= _FAILURES_BEFORE_GIVING_UP

    def wanted_in(self, contents: Contents | None) -> list[ElfFile]:
        return [file for file in (contents.files if contents else ()) if self.is_wanted(file.facts)]

    def take(self, origin: Origin, contents: Contents) -> None:
        for file in self.wanted_in(contents):
            offer = _ImageOffer(file.facts, f"{origin.image}!{file.path}", file.size, file.sha256, origin=origin)
            self.offers.setdefault(file.sha256, offer)
        if contents.left_out:
            self.rejections.append(Rejection(contents.reason, f"{origin.image}: {contents.left_out}"))

    def note(self, image: Reference, error: DownloadError) -> None:
        if isinstance(error, Unobtainable):
            self.rejections.append(Rejection(Reason.NOT_FOUND, f"{image}: {error}"))
        else:
            self.failures.append(f"{image}: {error}")

    def findings(self) -> Findings:
        """One failing image or registry must not shut the source for the others, so it is always a partial answer."""
        offers = list(self.offers.values())
        if self.failures and not self.is_enough(self.files):
            raise PartlyAnswered(SourceUnavailable(self.failures[0], retry_at_once=False), offers)
        return offers or self.rejections[:1]


class ImageSource(Source):
    uses_hints = True

    def __init__(self, registries: Sequence[str], images: ImageCache) -> None:
        """Each of `registries` is as `parse_prefix` gives it."""
        self.name = f"image:{','.join(registries)}"
        self._registries, self._images = registries, images
        self._opened: LRUCache[Reference, None] = LRUCache(_MOST_REMEMBERED)
        self._found_in: LRUCache[str, tuple[Reference, Variant]] = LRUCache(_MOST_REMEMBERED)  # by any one id
        self._last_found_on: dict[str, float] = {}  # by platform

    async def start(self, context: SourceContext) -> None:
        await super().start(context)
        await self._images.open(context)

    async def close(self) -> None:
        await self._images.close()

    def may_ask(self, hints: Hints) -> bool:
        belongs_to_the_host = hints.is_kernel or any(name.startswith(_IN_NO_IMAGE) for name in hints.file_names)
        return not belongs_to_the_host and bool(self._listed(hints))

    async def find(self, ids: ExecutableId, new_file: NewFile, hints: Hints = NO_HINTS) -> Findings:
        keys = set(ids) - {"", REDACTED}
        # Asking for a file is what tells the pool that one is on its way, so that deferred records wait for it.
        search = _Search(lambda facts: not keys.isdisjoint(facts.ids), lambda files: _is_full(ids, files), new_file)
        images = sorted(self._listed(hints), key=lambda image: (image not in self._opened, not image.is_pinned))
        for image in images[:MOST_IMAGES_FOR_AN_EXECUTABLE]:
            for variant in await self._variants(image, search):
                await self._search_layers(image, variant, search)
                if any(facts.role is Role.DEBUG or _is_the_one(ids, facts) for facts in search.files):
                    self._last_found_on[variant.platform] = time.monotonic()
                    links = {spell_crc(facts.debuglink_crc) for facts in search.files} - {""}
                    self._found_in.update(dict.fromkeys(keys | links, (image, variant)))
                    return search.findings()
        return search.findings()

    async def find_split(self, units: Collection[str], owner: ExecutableId) -> Findings:
        wanted = set(units)
        search = _Search(
            lambda facts: not wanted.isdisjoint(facts.split_units),
            lambda files: wanted <= {unit for facts in files for unit in facts.split_units},
        )
        return await self._find_beside(owner, search)

    async def find_linked(self, crc: str) -> Findings:
        return await self._find_beside([crc], _Search(lambda facts: spell_crc(facts.crc) == crc, bool))

    async def fetch(self, offer: Offer, new_file: NewFile) -> Path:
        assert isinstance(offer, _ImageOffer)
        path = new_file()
        try:
            await self._images.copy_file(offer.origin, offer.sha256, offer.size, path)
        except DownloadError as error:
            raise PartlyAnswered(SourceUnavailable(str(error), retry_at_once=False), ()) from None
        return path

    async def _find_beside(self, keys: Iterable[str], search: _Search) -> Findings:
        """Looks in the image where the executable with any of these ids was found."""
        if home := next((self._found_in[key] for key in keys if key in self._found_in), None):
            await self._search_layers(*home, search)
        search.rejections.clear()
        return search.findings()

    def _listed(self, hints: Hints) -> list[Reference]:
        """The only way from a profile's text to a request. A bare name such as `nginx` is Docker Hub's."""
        images = filter(None, (parse_reference(SCHEME + name) for name in hints.images))
        prefixes = tuple(f"{prefix}/" for prefix in self._registries)
        return [image for image in images if f"{image.host}/{image.repository}/".startswith(prefixes)]

    async def _variants(self, image: Reference, search: _Search) -> list[Variant]:
        """What the image may have been where it ran, the likeliest first. A profile does not tell its platform."""
        known = await self._images.known_variants(image)
        holding = [variant for variant in known if await self._is_known_to_hold(variant, search)]
        try:  # a tag may have moved, so it is looked up again for anything new
            variants = holding or (known if image.is_pinned else []) or await self._images.resolve(image)
        except DownloadError as error:
            search.note(image, error)
            return []
        self._opened[image] = None
        return sorted(variants, key=lambda variant: -self._last_found_on.get(variant.platform, 0.0))

    async def _is_known_to_hold(self, variant: Variant, search: _Search) -> bool:
        return any([search.wanted_in(await self._images.known_contents(layer)) for layer in variant.layers])

    async def _search_layers(self, image: Reference, variant: Variant, search: _Search) -> None:
        """The known layers first. Then the others from the top down, since a program lies above its base."""
        unknown = []
        for layer in reversed(variant.layers):
            if contents := await self._images.known_contents(layer):
                search.take(Origin(image, layer), contents)
            else:
                unknown.append(Origin(image, layer))
        for origin in unknown:
            if search.is_over:
                return
            search.before_a_pull()
            try:
                search.take(origin, await self._images.contents(origin))
            except DownloadError as error:
                search.note(image, error)


def _is_the_one(ids: ExecutableId, facts: FileFacts) -> bool:
    """Whether it is the file that ran, as far as the ids tell. Several programs may share a build id."""
    if facts.role is Role.EXECUTABLE:
        return ids.htlhash in ("", facts.ids.htlhash, facts.ids.gnu)  # an id of unknown kind is given as both
    return facts.role is Role.DWZ


def _is_full(ids: ExecutableId, files: list[FileFacts]) -> bool:
    """Whether another layer could add nothing, as it could with the debug file of a stripped program."""
    has_dwarf = any(facts.has_dwarf for facts in files)
    return any(
        _is_the_one(ids, facts)
        and (has_dwarf or facts.role is Role.DWZ or (facts.quality is Quality.LINES_AND_INLINES and not facts.is_cgo))
        for facts in files
    )
