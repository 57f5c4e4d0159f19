"""An OTLP sender that gives up on a request, and sends it again."""

import asyncio
import threading

import pytest

from pipeline.config.root import Config
from pipeline.delivery.interfaces import Ack
from pipeline.otlp.receiver.intake import Intake, Request
from pipeline.run import open_delivery
from pipeline.telemetry.health import Health
from tests.pipeline.otlp.peers import until
from tests.support.kafka_backend import Backend
from tests.support.kafka_pipeline import Gate
from tests.support.kafka_samples import host_batch, marks

BATCH = host_batch({0: []})


def send(intake, batch, tenant=b"a"):
    async def chunks():
        yield batch

    return asyncio.create_task(intake.take(Request([], chunks()), (("tenant", tenant),), 1 << 20))


class Stage:
    def __init__(self, *, delivers_a_part):
        self.intake, self._delivers_a_part = Intake(Config(), 600, self._deliver), delivers_a_part
        self.begun, self.finished, self.output = 0, 0, asyncio.Event()

    async def _deliver(self, record):
        self.begun += 1
        record.tracker.is_in_parts = record.tracker.is_leaving = self._delivers_a_part
        await self.output.wait()
        self.finished += 1
        return Ack()

    def send(self, tenant=b"a"):
        return send(self.intake, BATCH, tenant)

    async def abandon(self):
        sending = self.send()
        await until(lambda: self.begun)
        sending.cancel()
        await asyncio.wait([sending])


@pytest.mark.parametrize("is_finished_first", [False, True])
async def test_the_repeat_of_a_request_that_has_partly_left_is_not_delivered_again(is_finished_first):
    stage = Stage(delivers_a_part=True)
    await stage.abandon()
    asyncio.get_running_loop().call_later(0 if is_finished_first else 0.2, stage.output.set)
    await until(lambda: stage.finished or not is_finished_first)
    await stage.send()
    assert (stage.begun, stage.finished) == (1, 1)
    await stage.send()  # that sender has had its answer, so this is a new request
    assert stage.finished == 2


async def test_another_tenants_request_is_no_repeat():
    stage = Stage(delivers_a_part=True)
    await stage.abandon()
    stage.output.set()
    await stage.send(b"b")
    assert stage.finished == 2


async def test_a_request_of_which_nothing_has_left_is_given_up():
    stage = Stage(delivers_a_part=False)
    await stage.abandon()
    stage.output.set()
    await stage.send()
    assert (stage.begun, stage.finished) == (2, 1)


async def test_a_drain_waits_for_the_rest_of_an_abandoned_request():
    stage = Stage(delivers_a_part=True)
    await stage.abandon()
    asyncio.get_running_loop().call_later(0.1, stage.output.set)
    await stage.intake.drain()
    assert stage.finished == 1


async def test_a_sender_may_give_up_while_the_first_part_awaits_its_answer():
    batch = host_batch({0: [], 1: []}, {"padding": "x" * 20_000})
    with Backend(lambda _, body: marks(body)) as backend:
        answered = threading.Event()
        backend.judge = lambda body: backend.taken.append(marks(body)) or (answered.wait(60) and b"\x0a\x00")
        config = Config(exporters={"otlp_http": backend.exporters["otlp_http"] | {"max_request_bytes": 30_000}})
        async with open_delivery(config, Gate(), Health()) as deliver:
            intake = Intake(config, 600, deliver)
            first = send(intake, batch)
            await until(lambda: backend.taken)
            first.cancel()
            await asyncio.wait([first])
            answered.set()
            await send(intake, batch)
    assert backend.taken == [[0], [1]]
