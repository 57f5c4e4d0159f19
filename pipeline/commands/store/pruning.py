"""Which files `store prune` removes, and when it must not."""

import time
from collections.abc import Sequence

from pipeline.commands.listing import utc_time
from pipeline.commands.store.needs import Needs
from pipeline.terminal import Failure
from symbolizer.store.client import Store, for_each
from symbolizer.store.inventory import StoredFile, delete_file, is_seen_since
from symbolizer.store.marks import clear_old_notices, marked_period

_LONGEST_SILENCE_SECONDS = 2 * 86400


async def require_marks(store: Store, cutoff: float) -> None:
    """A file without a mark is unused only if stages have been marking all the time since `cutoff`."""
    period = await marked_period(store)
    if period is None:
        why = "no stage has marked the files that it uses. Run one that may write to this store"
    elif time.time() - period.latest > _LONGEST_SILENCE_SECONDS:
        why = f"no stage has marked the files that it uses since {utc_time(period.latest)}. Check that one may write"
    elif period.since > cutoff:
        why = f"stages have marked the files that they use only since {utc_time(period.since)}. Wait"
    else:
        return
    raise Failure(f"an old file may still be naming frames: {why}, or add --without-marks to prune all the same")


class Plan:
    def __init__(self, files: Sequence[StoredFile], cutoff: float) -> None:
        self._files, self._cutoff, self._needs = files, cutoff, Needs(files)
        # A kind of file that only a later release knows may be needed in ways that this one cannot see.
        self.recent = [file for file in files if file.last_seen >= cutoff or (file.record and not file.facts)]

    def unused(self) -> list[StoredFile]:
        kept = self._needs.with_all_they_need(self.recent)
        return [file for file in self._files if file.sha256 not in kept]

    async def carry_out(self, store: Store) -> list[StoredFile]:
        """The files that were removed. One that was uploaded or used in the meantime stays, with all that it needs."""
        removed: set[str] = set()

        async def remove(file: StoredFile) -> None:
            program = [file, *(other for other in self._needs.of(file) if not other.is_part)]
            if await delete_file(store, file, unless=lambda: is_seen_since(store, program, self._cutoff)):
                removed.add(file.sha256)
            else:
                self.recent.append(file)

        await clear_old_notices(store)
        await for_each([file for file in self.unused() if not file.is_part], remove)
        await for_each([file for file in self.unused() if file.is_part], remove)
        return [file for file in self._files if file.sha256 in removed]
