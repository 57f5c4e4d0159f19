"""A server error is an outage until other records show that it is one record's fault."""

import asyncio
import random
from contextlib import asynccontextmanager

import grpc
import pytest

from pipeline.config.root import Config
from pipeline.delivery.interfaces import Ack, Origin, Record, Refused
from pipeline.otlp.exporter.server_errors import ServerErrors
from pipeline.run import open_delivery
from pipeline.telemetry.health import Health
from tests.pipeline.otlp.peers import BACKENDS, Reply, until
from tests.support.kafka_pipeline import Gate

CODE = grpc.StatusCode


class Partition:
    """Delivery to a backend with no dead-letter topic, so that a verdict is a `Refused`."""

    def __init__(self, deliver, backend, health):
        self._deliver, self.backend, self.health, self.tasks = deliver, backend, health, []

    def add(self, *values, from_kafka=True):
        for value in values:
            origin = Origin("in", 0, len(self.tasks)) if from_kafka else None
            self.tasks.append(asyncio.create_task(self._deliver(Record(value, origin=origin))))

    def tries(self, value):
        return sum(request.body == value for request in self.backend.requests)

    async def refused(self):
        outcomes = await asyncio.wait_for(asyncio.gather(*self.tasks, return_exceptions=True), 60)
        assert all(outcome == Ack() or type(outcome) is Refused for outcome in outcomes), outcomes
        return [offset for offset, outcome in enumerate(outcomes) if outcome != Ack()]


@asynccontextmanager
async def partition(fails, status=500):
    transport, health = "http" if isinstance(status, int) else "grpc", Health()
    retry = {"initial_interval": "5ms", "max_interval": "20ms"}
    async with BACKENDS[transport](
        judge=lambda request: Reply(status, "oops") if fails(request.body) else Reply()
    ) as backend:
        section = {"endpoint": f"http://127.0.0.1:{backend.port}", "retry_on_failure": retry}
        async with open_delivery(Config(exporters={f"otlp_{transport}": section}), Gate(), health) as deliver:
            records = Partition(deliver, backend, health)
            try:
                yield records
            finally:
                for task in records.tasks:
                    task.cancel()
                await asyncio.gather(*records.tasks, return_exceptions=True)


def numbered(count):
    return [b"sound %d" % number for number in range(count)]


@pytest.mark.parametrize("status", [500, 507, CODE.INTERNAL, CODE.UNKNOWN])
async def test_an_outage_refuses_no_record_and_is_not_ready(status):
    down = [True]
    async with partition(lambda _: down[0], status) as records:
        records.add(*numbered(4))
        await until(lambda: records.tries(b"sound 3") > 8 or records.tasks[0].done())
        assert "oops" in records.health.why_not_ready()["exporter"]
        down[0] = False
        assert await records.refused() == []
        assert not records.health.why_not_ready()


@pytest.mark.parametrize("status", [500, CODE.UNKNOWN])
@pytest.mark.parametrize("kinds", ["ps", "spsss", "ppppps", "pspspsps"])
async def test_a_record_is_refused_once_the_backend_takes_later_ones(status, kinds):
    async with partition(lambda body: body.startswith(b"p"), status) as records:
        records.add(*(b"%b %d" % (kind.encode(), offset) for offset, kind in enumerate(kinds)))
        assert await records.refused() == [offset for offset, kind in enumerate(kinds) if kind == "p"]
        assert "oops" in str(records.tasks[kinds.index("p")].exception())
        assert not records.health.why_not_ready()
        assert all(records.tries(b"s %d" % offset) == 1 for offset, kind in enumerate(kinds) if kind == "s")


@pytest.mark.parametrize("from_kafka", [True, False])
async def test_a_record_with_none_after_it_waits_for_one(from_kafka):
    async with partition(lambda body: body == b"poison") as records:
        records.add(b"sound", from_kafka=from_kafka)
        await records.refused()
        records.add(b"poison", from_kafka=from_kafka)
        await until(lambda: records.tries(b"poison") > 15 or records.tasks[1].done())
        assert records.health.why_not_ready()
        records.add(b"sound", from_kafka=from_kafka)
        assert await records.refused() == [1]


async def test_one_server_error_keeps_the_order():
    answers = [True]
    async with partition(lambda _: answers and answers.pop()) as records:
        records.add(*numbered(3))
        assert await records.refused() == []
    assert [request.body for request in records.backend.requests] == [b"sound 0", *numbered(3)]


async def test_a_bad_record_within_an_outage_is_found_afterwards():
    down = [True]
    async with partition(lambda body: down[0] or body == b"poison") as records:
        records.add(b"poison", *numbered(3))
        await until(lambda: records.tries(b"sound 2") > 2 or records.tasks[0].done())
        down[0] = False
        assert await records.refused() == [0]


@pytest.mark.parametrize("taken", [1, 4])
async def test_a_backend_that_takes_a_few_records_and_fails_again_refuses_none(taken):
    answers = ([True] * 60 + [False] * taken) * 2 + [True] * 60
    untried = set(numbered(12))

    def fails(body):
        untried.discard(body)  # a record that is taken at its first try would be proof against the others
        return bool(untried) or (answers and answers.pop())

    async with partition(fails) as records:
        records.add(*numbered(12))
        assert await records.refused() == []


def tried(blame, record):
    return blame.failed(record, blame.has_proof(record))


def in_doubt(blame, *records):
    for record in records * 2:
        assert not tried(blame, record)


def test_it_takes_three_failures_after_another_record_was_taken():
    blame = ServerErrors()
    in_doubt(blame, "a")
    assert not any(tried(blame, "a") for _ in range(50))
    blame.taken("b")
    assert [tried(blame, "a") for _ in range(3)] == [False, False, True]


def test_a_try_that_began_before_the_other_was_taken_does_not_count():
    blame = ServerErrors()
    in_doubt(blame, "a")
    had_proof = blame.has_proof("a")
    blame.taken("b")
    assert [blame.failed("a", had_proof), tried(blame, "a"), tried(blame, "a")] == [False] * 3


@pytest.mark.parametrize("sign", [lambda blame: blame.unavailable(), lambda blame: tried(blame, "c")])
def test_a_new_sign_of_an_outage_stops_the_count(sign):
    blame = ServerErrors()
    in_doubt(blame, "a")
    blame.taken("b")
    sign(blame)
    assert not any(tried(blame, "a") for _ in range(50))


def test_a_backend_that_fails_at_random_gets_almost_no_record_blamed():
    chance, blame, waiting, blamed = random.Random(1), ServerErrors(), [], 0
    for new in range(5000):
        waiting.append(new)
        for record in list(waiting):
            if chance.random() < 0.5:
                blame.taken(record)
            elif tried(blame, record):
                blamed += 1
                blame.forget(record)
            else:
                continue
            waiting.remove(record)
    assert blamed <= 1
