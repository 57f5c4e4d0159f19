"""What an agent says of a file, and whether the file bears it out."""

import re
from contextlib import suppress
from typing import NamedTuple, Self

from pipeline.agents.messages import ANY_ID, GNU_ID, GO_ID, HTLHASH
from pipeline.otlp.protocol import Answer, Rejection
from symbolizer.acquire import matching
from symbolizer.executables import ExecutableId, FileFacts, Role


class Claim(NamedTuple):
    build_id: bytes
    id_type: int
    size: int = 0
    is_forced: bool = False  # it is read and judged even if the store seems not to need it

    @property
    def upload_id(self) -> bytes:
        """It carries the rest of the claim, so any replica can take the later calls of an upload."""
        return b"%d-%d" % (self.id_type, self.size) + b"-forced" * self.is_forced

    @classmethod
    def of_upload(cls, build_id: bytes, upload_id: bytes) -> Self:
        if not (parts := re.fullmatch(rb"(\d)-(\d{1,19})(-forced)?", upload_id)):
            raise Rejection(Answer.MALFORMED, "the upload id did not come from InitiateUpload")
        return cls(build_id, int(parts[1]), int(parts[2]), bool(parts[3]))

    @property
    def ids(self) -> ExecutableId:
        """Each way to read the build id. Raises `Rejection` if there is none."""
        text = go = self.build_id.decode("latin-1")
        with suppress(ValueError):  # parca-debuginfo spells a Go id in hexadecimal
            go = matching.well_formed(ExecutableId(go=bytes.fromhex(text).decode("ascii"))).go or text
        readings = {GNU_ID: text, GO_ID: go, HTLHASH: text}
        given = (value if self.id_type in (kind, ANY_ID) else "" for kind, value in readings.items())
        if not any(ids := matching.well_formed(ExecutableId(*given))):
            raise Rejection(Answer.MALFORMED, "the build id is not a GNU id, a Go id or an htlhash")
        return ids

    def why_not(self, facts: FileFacts) -> str | None:
        """Why this file must not be stored. A stored file is found by its own ids, never by a claim."""
        is_extract = facts.role is Role.DEBUG
        if is_extract and any(facts.ids) and not any(facts.ids.identifying()):
            return "its Go id was set by hand, as Bazel does, and other programs share it: link with an id of its own"
        if any(claimed and claimed == own for claimed, own in zip(self.ids, facts.ids, strict=True)):
            return None
        if is_extract and self.id_type == HTLHASH and not facts.ids.gnu:
            # An extract cannot give back its original's htlhash, but a Go id leads to it as well.
            advice = "link with -Wl,--build-id, or run the agent with --debuginfo-strip=false"
            return None if facts.ids.go else f"it has no build id: {advice}"
        return "the file does not have the build id that was given"
