"""The interfaces of receivers and exporters, and what passes between them."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

Encoding = Literal["otlp_proto", "otlp_json"]
Headers = tuple[tuple[str, bytes | None], ...]


class Origin(NamedTuple):
    topic: str
    partition: int
    offset: int


@dataclass(slots=True)
class Tracker:
    """How far a record has come, for its receiver, which may have to give it up."""

    on_named: Callable[[int], None] | None = None  # is told its size with names
    is_leaving: bool = False  # giving it up now may repeat it
    is_in_parts: bool = False  # it was split or cut
    has_partly_left: bool = False  # giving it up now will repeat some of it


@dataclass(frozen=True, slots=True)
class Record:
    """One batch, and what travels with it."""

    value: bytes | None
    key: bytes | None = None
    headers: Headers = ()
    origin: Origin | None = None  # when it came from Kafka
    encoding: Encoding = "otlp_proto"
    keeps_order: bool = False  # among the records with no origin that ask for it
    problem: str = ""  # why the value is known to be no batch, so that it must pass exactly as it is
    has_waited: bool = False  # it was read from the deferred or the overflow topic
    partition_key: bytes | None = None  # chooses its Kafka partition, in place of its origin and its key
    part: str = ""  # which of the samples of its origin it holds, if not all
    tracker: Tracker = field(default_factory=Tracker, compare=False)  # its parts share it


@dataclass(frozen=True, slots=True)
class Ack:
    """The record is safe with the next hop, which may have reported a partial success."""

    rejected_profiles: int = 0
    message: str = ""

    def __add__(self, other: "Ack") -> "Ack":
        return Ack(self.rejected_profiles + other.rejected_profiles, self.message or other.message)


class Refused(Exception):
    """The next hop will never take this record. The message is its own explanation."""


class TooLarge(Refused):
    """The next hop might take this record in smaller parts."""

    def __init__(self, why: str, times_the_limit: float = 1) -> None:
        super().__init__(why)
        self.times_the_limit = times_the_limit


class Throttled(Exception):
    """The record's tenant may not send now, and the record is to wait in Kafka."""


class Order(Protocol):
    """The records of a partition wait for each other. Through this, an exporter lets the later ones go ahead."""

    def queued(self) -> None:
        """This record has its place in the output, so no later one can overtake it."""

    def in_doubt(self) -> None:
        """Only the later records can tell whether this one is bad or the backend is down."""

    def throttled(self, *, by_backend: bool) -> None:
        """Its tenant must wait, so other tenants go ahead. Raises `Throttled` if it is not to wait in the exporter."""


Send = Callable[[Order | None], Awaitable[Ack]]


class Exporter(Protocol):
    refuses_sound_records: bool  # as a backend does with old ones, so a run of refusals is no bad deploy

    async def start(self) -> None:
        """Connects, waiting out an outage. Raises `Failure` for what waiting cannot mend."""

    async def prepare(self, record: Record) -> Send:
        """Gives `send` for this part of a record. Raises `TooLarge` if it can tell that the part will not fit."""

    async def send(self, record: Record, order: Order | None = None) -> Ack:
        """Returns once the record is acknowledged, however long that takes; a caller may cancel it.

        A readable batch arrives as `otlp_proto`, and the exporter converts it to what it sends. Raises `Refused` or
        `TooLarge` for this record, and `Failure` to stop the stage.
        """

    async def close(self) -> None: ...


# Returns once the record is in the output or the dead-letter topic. Raises `Refused` when neither can have it.
Deliver = Callable[[Record], Awaitable[Ack]]


@dataclass(frozen=True, slots=True)
class Later:
    """A record of the deferred or overflow topic must wait. Its reader drops its bytes, and does not commit it."""

    turn: AbstractAsyncContextManager["Resume"]  # entering waits, and gives what takes the record once it is read again


Resume = Callable[[Record], Awaitable[Ack | Later]]


class Mover(Protocol):
    """Makes room in the overflow topic, where one tenant's records may keep another's from being read."""

    def tenant_of(self, record: Record) -> Hashable: ...

    async def move(self, record: Record) -> Ack | Later:
        """A `Resume` that writes the record to the topic's end."""


class Receiver(Protocol):
    async def run(self, deliver: Deliver, stopping: asyncio.Event) -> None:
        """Delivers records until `stopping` is set, then drains. Acknowledges only what `deliver` has returned from."""


async def unless_stopped(work: Awaitable[object], stopping: asyncio.Event) -> bool:
    """Whether `work` finished. It is cancelled once `stopping` is set."""
    working, stopped = asyncio.ensure_future(work), asyncio.create_task(stopping.wait())
    try:
        await asyncio.wait([working, stopped], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopped.cancel()
        working.cancel()
        await asyncio.wait([working])
    if not working.cancelled():
        working.result()
    return not stopping.is_set()
