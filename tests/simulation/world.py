"""A fleet that produces batches, a backend that counts their samples, and all that can happen in between."""

import asyncio
import random
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from unittest.mock import patch

from aiokafka import OffsetAndMetadata, TopicPartition, errors

from pipeline.config.root import Config
from pipeline.delivery.interfaces import Ack, Record, Refused, TooLarge
from pipeline.otlp.protocol import TenantThrottled, TryAgain
from tests.simulation.clock import Clock
from tests.simulation.kafka import Kafka
from tests.simulation.replica import Replica
from tests.support.kafka_samples import host_batch, marks

MAX_DELAY, MAX_WAIT = 40, 3
SLACK_SECONDS = 12  # for a drain, a first search, and the records that are ahead
TENANT = "X-Scope-OrgID"
SETTINGS = {
    "exporters": {"otlp_http": {"endpoint": "http://127.0.0.1:1", "compression": "none"}},
    "symbolizer": {"max_wait": f"{MAX_WAIT}s"},
    "defer": {"kafka": {}, "max_delay": f"{MAX_DELAY}s"},
    "limits": {"drain_timeout": "4s"},
}
# So small that a short run fills them.
_SMALL_WINDOWS = {
    "pipeline.kafka.offsets.LIST_BYTES": 3,
    "pipeline.kafka.budget.MOST_WAITING_RECORDS": 20,
    "pipeline.kafka.relief._MOVED_AT_ONCE": 5,
    "pipeline.kafka.membership._WORTH_A_SEEK": 3,
}


@dataclass
class Sample:
    produced_at: float
    tenant: str
    may_wait: bool
    arrivals: list = field(default_factory=list)


class Backend:
    """A transport of the OTLP exporter."""

    def __init__(self, world):
        self._world, self.throttled, self.is_down = world, set(), False
        self.address, self.secrets = "the backend", []

    async def post(self, body, content_type, headers):
        kafka, found = self._world.kafka, marks(body)
        await kafka.latency()
        if self.is_down:
            raise TryAgain("503")
        if dict(headers)[TENANT] in self.throttled:
            raise TenantThrottled("429")
        if len(found) > 3:
            raise TooLarge("413")
        if any(mark % 97 == 0 for mark in found):
            raise Refused("400")
        for mark in found:
            self._world.samples[mark].arrivals.append(time.monotonic())
        await asyncio.sleep(kafka.chance.uniform(0, 0.1))
        if kafka.loses_answers and kafka.chance.random() < 0.3:
            raise TryAgain("no answer")
        return Ack()


class World:
    """With an even seed only ordinary things happen, which excuse no repeat and no delay."""

    def __init__(self, seed, steps, only=None):
        """`only` names the events that may happen."""
        self._only = only
        self.chance, self.clock, self._steps = random.Random(seed), Clock(), steps
        self.is_harsh, self.has_small_windows = seed % 2 == 1, seed % 4 >= 2
        self.most_rows, self.retention = self.chance.choice([8, 1000]), self.chance.choice([None, None, 150])
        self.config, self.backend = Config(**SETTINGS), Backend(self)
        self.samples, self.replicas, self.events, self.problems = [], [], Counter(), []
        self._symbols, self._parts, self._cut_off, self._clock_went_back = {}, {}, set(), False

    def run(self):
        """Returns what went wrong."""
        with ExitStack() as stack:
            for name, value in _SMALL_WINDOWS.items() if self.has_small_windows else ():
                stack.enter_context(patch(name, value))
            stack.enter_context(patch("random.uniform", self.chance.uniform))  # the exporter's backoff
            self.clock.run(self._live())
        return self.problems

    async def search(self, ids):
        await asyncio.sleep(self.chance.choice([0.05, 0.05, 0.5, 8]))
        return self._symbols[ids.gnu]

    def note_part(self, record):
        found, part = marks(record.value), dict(record.headers).get("symbolizer.part")
        if self._parts.setdefault((record.origin, part), found) != found and not self._cut_off:
            self.problems.append(f"two parts {part} of {record.origin} hold different samples")

    async def _live(self):
        self.kafka = Kafka(self.chance)
        self.backend.throttled = {"refused"}
        await self.join()
        events = [self.restart, self.join, self.rebalance, self.throttle, self.supply, self.elect, self.clock_jumps]
        if self.is_harsh:
            events += [
                self.crash,
                self.lose_answers,
                self.refuse_commits,
                self.cut_log,
                self.reset_offsets,
                self.outage,
            ]
        events = [event for event in events if not self._only or event.__name__ in self._only]
        producing = asyncio.create_task(self._produce())
        for _ in range(self._steps):
            await asyncio.sleep(self.chance.uniform(0, 8))
            self.events[(event := self.chance.choice(events)).__name__] += 1
            await event()
        producing.cancel()
        self.kafka.commit_error, self.kafka.loses_answers = None, False
        for throttled in ({"refused"}, set()):  # the others must not depend on the one that is refused
            self.backend.throttled = throttled
            for _ in range(40):
                await asyncio.sleep(10)
                if not (missing := self._missing(throttled)):
                    break
            else:
                self.problems.append(f"{len(missing)} samples are lost or stuck, such as {missing[:3]}")
        await self.restart()
        await asyncio.sleep(MAX_DELAY + SLACK_SECONDS)
        for replica in self.replicas:
            await replica.stop()
        reasons = {dict(letter.headers)["symbolizer.error"] for letter in self.kafka.logs["dead", 0]}
        self.problems += [
            f"a dead letter because {why}" for why in reasons if why != b"400" and b"retention" not in why
        ]
        if not self.is_harsh:
            self._check_repeats_and_delays()

    async def _produce(self):
        while True:
            await asyncio.sleep(self.chance.expovariate(2))
            self._produce_one(TopicPartition("input", self.chance.randrange(2)))

    def _produce_one(self, partition):
        tenant, processes = self.chance.choice(["steady", "steady", "busy", "refused"]), {}
        for _ in range(self.chance.randint(1, 5)):
            ids = [self._executable() for _ in range(self.chance.choice([0, 0, 0, 1, 2]))]
            processes[len(self.samples)] = ids
            self.samples.append(Sample(time.monotonic(), tenant, may_wait=bool(ids)))
        self.kafka.append(partition, Record(host_batch(processes), headers=((TENANT, tenant.encode()),)))

    def _executable(self):
        if not self._symbols or self.chance.random() < 0.2:
            self._symbols[f"{len(self._symbols) + 1:040x}"] = self.chance.choice(["named"] * 3 + ["missing", "failing"])
        return self.chance.choice(list(self._symbols)[-10:])

    async def join(self):
        if len(self.replicas) < 3:
            self.replicas.append(Replica(self))
            if self.chance.random() < 0.5:  # as through a shared store
                self.replicas[-1].pool.table.recall(self.replicas[0].pool.table.sightings.dump())
            await asyncio.sleep(0.01)
        await self.rebalance()

    async def rebalance(self):
        await self.kafka.rebalance()

    async def restart(self):
        await self._some_replica().stop()
        await self.join()

    async def throttle(self):
        self.backend.throttled ^= {"busy"}

    async def supply(self):
        for gnu_id in list(self._symbols)[-self.chance.randint(1, 10) :]:
            self._symbols[gnu_id] = "named"
            for replica in self.replicas:
                replica.pool.table.announce({gnu_id})
                replica.pool.pending([])

    async def elect(self):
        self.kafka.elect(self._some_partition())

    async def clock_jumps(self):
        self.clock.unix_start += (jump := self.chance.choice([-3600, -20, 20, 3600]))
        self._clock_went_back |= jump < 0

    async def crash(self):
        await self._some_replica().crash()
        await self.join()

    async def lose_answers(self):
        self.kafka.loses_answers ^= True

    async def refuse_commits(self):
        self.kafka.commit_error = self.chance.choice([None, errors.CommitFailedError, errors.RequestTimedOutError])
        self.kafka.most_note_bytes = self.chance.choice([24, 4096])

    async def cut_log(self):
        for lost in self.kafka.elect(partition := self._some_partition(), self.chance.randint(1, 12)):
            self._cut_off.update(marks(lost.value))
        for _ in range(self.chance.choice([0, 14]) if partition.topic == "input" else 0):  # before anyone notices
            self._produce_one(partition)

    async def reset_offsets(self):
        """An operator's tool moves an offset back, and may leave the note."""

        def reset():
            offset, note = self.kafka.commits.get(partition := self._some_partition(), (0, ""))
            back = max(offset - self.chance.randint(1, 9), 0)
            self.kafka.commits[partition] = OffsetAndMetadata(back, self.chance.choice([note, ""]))

        await self.kafka.rebalance(reset)

    async def outage(self):
        self.backend.is_down = True
        await asyncio.sleep(self.chance.uniform(0, 20))
        await self.chance.choice([self.restart, self.supply])()
        self.backend.is_down = False

    def _some_replica(self):
        return self.replicas.pop(self.chance.randrange(len(self.replicas)))

    def _some_partition(self):
        return TopicPartition(*self.chance.choice([("input", 0), ("input", 1), ("deferred", 0), ("overflow", 0)]))

    def _dead_marks(self):
        return Counter(mark for letter in self.kafka.logs["dead", 0] for mark in marks(letter.value))

    def _missing(self, throttled):
        excused = self._cut_off | self._dead_marks().keys()
        waiting = (
            mark for mark, sample in enumerate(self.samples) if not (sample.arrivals or sample.tenant in throttled)
        )
        return [mark for mark in waiting if mark not in excused]

    def _check_repeats_and_delays(self):
        dead, found = self._dead_marks(), defaultdict(list)
        read_at = {mark: times for value, times in self.kafka.read_at.items() for mark in marks(value)}
        for mark, sample in enumerate(self.samples):
            if len(sample.arrivals) + dead[mark] > 1:
                found["repeated"].append(mark)
            if sample.tenant == "steady" and sample.arrivals:
                since, arrived = sample.produced_at, sample.arrivals[0]
                if self._clock_went_back and sample.may_wait:  # then its wait counts from when it is read
                    since = max([since, *(at for at in read_at.get(mark, ()) if at < arrived)])
                if arrived - since > SLACK_SECONDS + MAX_DELAY * sample.may_wait:
                    found["past their deadline"].append((mark, round(arrived - since)))
        self.problems += [f"{len(which)} samples are {what}, such as {which[:3]}" for what, which in found.items()]
