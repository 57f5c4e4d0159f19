"""An OTLP sender that gives up on a request, and sends it again."""

import asyncio

import pytest

from pipeline.config.root import Config
from pipeline.delivery.interfaces import Ack
from pipeline.otlp.receiver.intake import Intake, Request
from tests.pipeline.otlp.peers import until
from tests.support.kafka_samples import host_batch

BATCH = host_batch({0: []})


class Stage:
    def __init__(self, *, delivers_a_part):
        self.intake, self._delivers_a_part = Intake(Config(), 600, self._deliver), delivers_a_part
        self.begun, self.finished, self.output = 0, 0, asyncio.Event()

    async def _deliver(self, record):
        self.begun += 1
        record.tracker.has_partly_left = self._delivers_a_part
        await self.output.wait()
        self.finished += 1
        return Ack()

    def send(self, tenant=b"a"):
        async def chunks():
            yield BATCH

        return asyncio.create_task(self.intake.take(Request([], chunks()), (("tenant", tenant),), 1 << 20))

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
