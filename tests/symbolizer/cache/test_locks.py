import asyncio
import fcntl

import pytest

from symbolizer.cache.locks import holding


async def most_holders(path, patience, delays):
    holders, most = set(), 0

    async def hold(delay):
        nonlocal most
        await asyncio.sleep(delay)
        async with holding(path, patience, on_wait=lambda: None):
            holders.add(task := asyncio.current_task())
            most = max(most, len(holders))
            await asyncio.sleep(0.25)
            holders.remove(task)

    await asyncio.gather(*map(hold, delays))
    return most


async def test_one_who_waited_and_one_who_comes_later_never_hold_together(tmp_path):
    assert await most_holders(tmp_path / "lock", 60, [0, 0.05, 0.4]) == 1
    assert not list(tmp_path.iterdir())


async def test_a_waiter_that_is_cancelled_lets_nobody_in(tmp_path):
    async with holding(tmp_path / "lock", 60, on_wait=pytest.fail):
        for _ in range(2):
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.05), holding(tmp_path / "lock", 60, on_wait=lambda: None):
                    pytest.fail("it has two holders")


async def test_only_one_waiter_takes_over_from_a_stopped_process(tmp_path):
    with open(tmp_path / "lock", "w") as stopped:
        fcntl.flock(stopped, fcntl.LOCK_EX)
        assert await most_holders(tmp_path / "lock", 1, [0, 0]) == 1
