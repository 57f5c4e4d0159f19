"""Who may go ahead of whom."""

import asyncio

from pipeline.delivery.order import OldestFirst, Ticket


async def may_go(tickets):
    waits = [asyncio.create_task(ticket.wait()) for ticket in tickets]
    await asyncio.wait(waits, timeout=0.01)
    for _ in tickets:  # each that steps aside lets the next move
        await asyncio.sleep(0)
    return [not wait.cancel() for wait in waits]


async def test_a_ticket_that_leaves_early_lets_nobody_pass_those_before_it():
    lines = {}
    first, second, third = (Ticket(lines, "p") for _ in range(3))
    other = Ticket(lines, "q")
    second.release()
    assert await may_go([first, third, other, Ticket(lines, None)]) == [True, False, True, True]
    first.release()
    assert await may_go([third]) == [True]
    third.release()
    other.release()
    assert not lines


async def test_other_tenants_pass_one_that_steps_aside_and_its_own_do_not():
    lines = {}
    paused, own, other = (Ticket(lines, "p", tenant) for tenant in "aab")
    paused.step_aside()
    assert await may_go([own, other]) == [False, True]
    paused.release()
    assert await may_go([own]) == [True]


async def test_a_wide_line_lets_its_oldest_go_together():
    lines = {}
    tickets = [Ticket(lines, "p", width=2) for _ in range(4)]
    assert await may_go(tickets) == [True, True, False, False]
    tickets.pop(1).release()
    assert await may_go(tickets) == [True, True, False]


async def test_slots_go_to_the_oldest_and_a_cancelled_wait_takes_none():
    slots, admitted = OldestFirst(), []

    async def take(rank):
        async with slots.slot(rank):
            admitted.append(rank)
            if rank == 1:
                tasks[3].cancel()
            await asyncio.sleep(0)

    tasks = {rank: asyncio.create_task(take(rank)) for rank in (4, 2, 3, 1)}
    await asyncio.wait(tasks.values())
    assert admitted == [1, 2, 4]
