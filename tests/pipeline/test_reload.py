"""SIGHUP, sent to a real stage."""

import asyncio
import json
import os
import signal

from aiohttp import web

from examples import demo_capture
from tests.pipeline.otlp.peers import Reply, http_backend, until
from tests.support.debuginfod import serving
from tests.support.running_stage import Reloaded, running


async def test_sources_and_the_log_level_change_and_other_keys_are_named(tmp_path):
    sources = [{"directory": {"path": demo_capture.unpack_symbols(tmp_path / "symbols")}}]
    async with serving() as server, running(tmp_path, [{"debuginfod": {"urls": [server.url]}}]) as stage:
        assert not await stage.is_named()
        asked = len(server.requests)

        stage.reload({"symbolizer": {"sources": sources, "max_wait": "hunter2"}})
        await stage.says("symbolizer.max_wait: expected a duration")
        stage.reload({"symbolizer": {"sources": [*sources, {"store": {"url": "file:///a", "options": {"a": "b"}}}]}})
        await stage.says("takes no options")
        stage.reload({"symbolizer": {"max_wait": "7s"}})
        await stage.says("Restart the stage to apply symbolizer.max_wait\n")
        assert not await stage.is_named()
        assert len(server.requests) == asked > 0  # the source that stayed remembers its misses

        stage.reload(
            {
                "symbolizer": {"sources": sources},
                "exporters": {"otlp_http": {"headers": {"x-team": "hunter2"}}},
                "telemetry": {"logs": {"level": "error"}},
            }
        )
        await stage.says("Restart the stage to apply exporters.otlp_http.headers\n")
        async with asyncio.timeout(120):
            while not await stage.is_named():
                await asyncio.sleep(0.1)
        assert len(server.requests) == asked
        assert "authorization" not in stage.backend.requests[-1].headers
        assert await asyncio.to_thread(stage.stop) == 0
        assert "Stopping" not in stage.log and "hunter2" not in stage.log


async def test_a_record_in_flight_outlasts_a_reload_and_a_drain_outlasts_sighup(tmp_path):
    may_answer = asyncio.Event()

    async def waiting(request):
        await may_answer.wait()
        return web.Response(status=404)

    sources = [{"directory": {"path": demo_capture.unpack_symbols(tmp_path / "symbols")}}]
    async with serving() as server, running(tmp_path, [{"debuginfod": {"urls": [server.url]}}]) as stage:
        server.behaviour = waiting
        sending = asyncio.create_task(stage.is_named())
        await until(lambda: server.requests)
        stage.reload({"symbolizer": {"sources": sources}})
        await stage.says("Reloaded")
        may_answer.set()
        assert await sending

        stage.backend.judge = lambda request: Reply(503, retry_after=1)
        sending = asyncio.create_task(stage.is_named())
        await until(lambda: len(stage.backend.requests) > 1)
        stage.process.terminate()
        await stage.says("Stopping")
        stage.backend.judge = lambda request: Reply()
        while stage.running:
            stage.process.send_signal(signal.SIGHUP)
            await asyncio.sleep(0.005)
        assert (await sending, stage.process.returncode) == (True, 0)


async def test_sighup_during_the_start_is_acted_on_afterwards(tmp_path):
    async with http_backend() as backend:
        stage = Reloaded(tmp_path, backend, [])
        stage.config_file.unlink()
        os.mkfifo(stage.config_file)  # it holds the stage at the first step of its start
        with stage:
            with await asyncio.to_thread(open, stage.config_file, "w") as pipe:
                stage.config_file.unlink()
                stage.reload({"telemetry": {"logs": {"level": "debug"}}})
                pipe.write(json.dumps(stage.config))
            await stage.says("the log level is debug")
            await asyncio.to_thread(stage.wait_until_ready)


async def test_a_source_that_cannot_start_leaves_the_old_settings_and_a_second_reload_works(tmp_path):
    store, symbols = tmp_path / "store", demo_capture.unpack_symbols(tmp_path / "symbols")
    store.mkdir()
    sources = [
        {"store": {"url": store.as_uri()}},
        {"directory": {"path": symbols}},
        {"image": {"registries": ["127.0.0.1:9"]}},
    ]
    async with running(tmp_path) as stage:
        (in_the_way := tmp_path / "cache" / "images").touch()
        stage.reload({"symbolizer": {"sources": sources}})
        await stage.says("Cannot reload, so the old settings stay")
        assert str(in_the_way) in stage.log and not await stage.is_named()
        in_the_way.unlink()
        stage.reload({"symbolizer": {"sources": sources}})
        await stage.says("3 symbol sources")
        assert await stage.is_named()
        assert await asyncio.to_thread(stage.stop) == 0
