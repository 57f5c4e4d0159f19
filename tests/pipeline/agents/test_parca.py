"""A grpcio client that makes parca-agent's calls. It encodes them by field number, without our message classes."""

import asyncio
import errno
from contextlib import asynccontextmanager

import grpc
import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.internal.encoder import _VarintBytes as varint
from google.protobuf.unknown_fields import UnknownFieldSet
from grpc import StatusCode

from examples.kafka_cluster import free_port
from pipeline.agents import turns
from pipeline.agents.server import serve_uploads
from pipeline.config.load import load_config
from pipeline.config.uploads import UploadsConfig
from pipeline.otlp import grpc_server
from pipeline.terminal import Failure
from tests.pipeline.commands.upload.in_process import upload
from tests.pipeline.otlp.harness import Authority
from tests.support import binaries
from tests.support.executables import bazel_program, c_program, go_program, htlhash
from tests.support.kafka_stage import Stage
from tests.support.stores import TraceOfDwarf, as_the_first_release_wrote, records_of
from tests.support.uploads import digests, look_up, stored_files

SERVICE = "/parca.debuginfo.v1alpha1.DebuginfoService/"
ANY, GNU, HTLHASH, GO = range(4)


def encode(fields):
    def one(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        data = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(data)) + data

    return b"".join(one(*field) for field in fields.items())


def decode(message):
    return {field.field_number: field.data for field in UnknownFieldSet(Empty.FromString(message))}


class Agent:
    """Each call goes to the next of its channels, as through a load balancer."""

    def __init__(self, *channels, **options):
        self._channels, self._calls, self.options = channels, 0, {"timeout": 120} | options

    def _channel(self):
        self._calls += 1
        return self._channels[self._calls % len(self._channels)]

    async def call(self, method, fields):
        return decode(await self._channel().unary_unary(SERVICE + method)(encode(fields), **self.options))

    async def should(self, build_id, id_type=GNU, force=False, kind=0):
        return bool((await self.call("ShouldInitiateUpload", {1: build_id, 3: force, 4: kind, 5: id_type})).get(1))

    async def initiate(self, build_id, size, id_type=GNU, force=False):
        answer = await self.call("InitiateUpload", {1: build_id, 2: size, 3: "ab" * 16, 4: force, 6: id_type})
        instructions = decode(answer[1])
        assert instructions[3] == 1  # by gRPC
        return {1: instructions[1], 2: instructions[2]}

    async def stream(self, requests):
        return decode(await self._channel().stream_unary(SERVICE + "Upload")(requests, **self.options))

    async def send(self, info, data):
        chunks = (encode({2: data[at : at + (8 << 20)]}) for at in range(0, len(data), 8 << 20))
        return await self.stream(iter([encode({1: encode(info)}), *chunks]))

    async def upload(self, build_id, data, id_type=GNU, force=False):
        info = await self.initiate(build_id, len(data), id_type, force)
        assert (await self.send(info, data))[2] == len(data)
        await self.call("MarkUploadFinished", info)


@asynccontextmanager
async def replica(store, credentials=None, **parca):
    endpoint = f"127.0.0.1:{free_port()}"
    config = UploadsConfig(parca={"endpoint": endpoint} | parca, store={"url": store})
    channel = grpc.aio.secure_channel(endpoint, credentials) if credentials else grpc.aio.insecure_channel(endpoint)
    async with serve_uploads(config, None), channel:
        yield channel


async def refusal(call):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await call
    return caught.value.code(), caught.value.details()


@pytest.fixture
def app():
    return c_program("uploaded")


async def test_any_replica_takes_any_call_and_the_file_names_frames(store, app, tmp_path):
    data = app.debug.read_bytes() + bytes(9 << 20)  # a whole chunk is above gRPC's usual limit
    async with replica(store) as one, replica(store) as other:
        agent = Agent(one, other)
        assert await agent.should(app.ids.gnu)
        await agent.upload(app.ids.gnu, data)
        assert not await agent.should(app.ids.gnu)
        assert await agent.should(app.ids.gnu, force=True)
        assert (await refusal(agent.initiate(app.ids.gnu, len(data))))[0] is StatusCode.ALREADY_EXISTS
        assert await agent.initiate(app.ids.gnu, len(data), force=True)
    assert (await look_up(store, app.ids, app.address))[0][-1] == "uploaded"


async def test_a_stripped_file_does_not_keep_out_a_better_one(store, app, tmp_path):
    async with replica(store) as channel:
        agent = Agent(channel, compression=grpc.Compression.Gzip)
        await agent.upload(app.ids.gnu, app.stripped.read_bytes())
        assert not await agent.should(app.ids.htlhash, HTLHASH)
        assert await agent.should(app.ids.gnu)
        await agent.upload(app.ids.gnu, app.full.read_bytes())
    assert stored_files(tmp_path / "store") == digests(app.stripped, app.full)


async def test_an_extract_does_not_keep_out_the_whole_file(store, app, tmp_path):
    extract = binaries.extract(app.full, tmp_path)
    async with replica(store) as channel:
        agent = Agent(channel)
        await agent.upload(app.ids.gnu, extract.read_bytes())
        assert {(one["is_extract"], one["origin"]) for one in records_of(tmp_path / "store", *digests(extract))} == {
            (True, "agent")
        }
        assert await agent.should(app.ids.gnu)
        assert (await refusal(agent.initiate(app.ids.gnu, extract.stat().st_size)))[0] is StatusCode.ALREADY_EXISTS
        await agent.upload(app.ids.gnu, app.full.read_bytes())
        assert not await agent.should(app.ids.gnu)
    assert stored_files(tmp_path / "store") == digests(extract, app.full)


@pytest.mark.parametrize("form", ["full", "names_only"])
async def test_a_rival_never_displaces_the_operators_file(store, tmp_path, caplog, form):
    ours, rival = (c_program(name, "-Wl,--build-id=0x" + "5a" * 20) for name in ("one", "other"))
    await asyncio.to_thread(upload, getattr(ours, form), store=store)
    data = rival.full.read_bytes() + b"padding"
    async with replica(store) as channel:
        agent = Agent(channel)
        code, details = await refusal(agent.upload(ours.ids.gnu, data, force=True))
        assert code is StatusCode.INVALID_ARGUMENT and "different program" in details and details in caplog.text
        if form == "full":  # an agent that goes on after a "no", or skips the questions
            assert (await refusal(agent.initiate(ours.ids.gnu, len(data))))[0] is StatusCode.ALREADY_EXISTS
            await agent.send({1: ours.ids.gnu, 2: f"1-{len(data)}"}, data)
    assert stored_files(tmp_path / "store") == digests(getattr(ours, form))


async def test_a_file_that_adds_nothing_is_not_stored_and_not_asked_for_again(store, app, tmp_path):
    await asyncio.to_thread(upload, app.names_only, store=store)
    data = app.names_only.read_bytes().replace(b"uploaded\0", b"impostor\0") + b"padding"
    async with replica(store) as channel:
        agent = Agent(channel)
        await agent.upload(app.ids.gnu, data)
        assert (await refusal(agent.initiate(app.ids.gnu, len(data))))[0] is StatusCode.ALREADY_EXISTS
    assert stored_files(tmp_path / "store") == digests(app.names_only)


async def test_a_record_of_the_first_release_that_claims_too_much_keeps_nothing_out(store, tmp_path):
    twice = TraceOfDwarf(tmp_path)
    await asyncio.to_thread(upload, twice.trace, store=store)
    as_the_first_release_wrote(tmp_path / "store")
    async with replica(store) as channel:
        assert await Agent(channel).should(twice.gnu)
        await Agent(channel).upload(twice.gnu, twice.whole.read_bytes())
    assert stored_files(tmp_path / "store") == digests(twice.trace, twice.whole)
    assert {record["origin"] for record in records_of(tmp_path / "store", *digests(twice.trace))} == {"operator"}


async def test_twenty_agents_send_a_new_file_once(store, app, monkeypatch):
    monkeypatch.setattr(turns, "EXPECTED_SECONDS", 100)
    monkeypatch.setattr("pipeline.agents.parca._WAIT_FOR_ANOTHER_AGENT_SECONDS", 100)
    async with replica(store) as channel:
        uploads = (Agent(channel).upload(app.ids.gnu, app.full.read_bytes()) for _ in range(20))
        endings = await asyncio.gather(*uploads, return_exceptions=True)

    assert [ending.code() for ending in endings if ending] == [StatusCode.ALREADY_EXISTS] * 19


async def test_a_stream_whose_file_arrived_meanwhile_ends_well_without_its_content(store, app):
    data = app.names_only.read_bytes()
    async with replica(store) as one, replica(store) as other:
        info = await Agent(one).initiate(app.ids.gnu, len(data))
        await Agent(other).upload(app.ids.gnu, data)

        assert (await Agent(one).send(info, b""))[2] == len(data)
        await Agent(one).call("MarkUploadFinished", info)


async def test_load_refuses_only_unary_calls(store, app, tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "MOST_UPLOADS", 1)
    monkeypatch.setattr(turns, "EXPECTED_SECONDS", 100)
    data = app.full.read_bytes()
    async with replica(store) as channel:
        agent = Agent(channel)
        await agent.initiate("ab" * 20, 100)
        assert (await refusal(agent.initiate(app.ids.gnu, len(data))))[0] is StatusCode.UNAVAILABLE
        monkeypatch.setattr("pipeline.agents.parca._MOST_UNARY_CALLS", 0)
        assert (await refusal(agent.should(app.ids.gnu)))[0] is StatusCode.UNAVAILABLE

        await agent.send({1: app.ids.gnu, 2: f"1-{len(data)}"}, data)  # another replica granted it
    assert stored_files(tmp_path / "store") == digests(app.full)


@pytest.mark.parametrize("endpoint", ["0.0.0.0:14319", ":14319", "[::]:14319", "stage.example.com:14319"])
def test_leaving_loopback_takes_a_token_a_client_certificate_or_a_word(store, endpoint):
    def configured(**parca):
        return UploadsConfig(parca={"endpoint": endpoint} | parca, store={"url": store})

    tls = {"cert_file": "cert.pem", "key_file": "key.pem"}
    for parca in {}, {"tls": tls}, {"auth": {"anonymous": False}}, {"auth": {"anonymous": True, "bearer_token": "x"}}:
        with pytest.raises(ValueError, match="anonymous: true"):
            configured(**parca)
    for parca in {"auth": {"bearer_token": "x"}}, {"auth": {"anonymous": True}}, {"tls": tls | {"client_ca_file": "a"}}:
        assert configured(**parca).parca.endpoint == endpoint


async def test_an_anonymous_port_asks_for_no_token(store, app):
    async with replica(store, auth={"anonymous": True}) as channel:
        assert await Agent(channel).should(app.ids.gnu)


async def test_a_taken_default_port_is_put_down_to_the_agent(store, monkeypatch):
    def taken(*_, **__):
        raise OSError(errno.EADDRINUSE, "")

    monkeypatch.setattr(grpc_server, "serve_calls", taken)
    with pytest.raises(Failure, match=r"parca-agent's own port.*14319"):
        async with serve_uploads(UploadsConfig(parca={}, store={"url": store}), None):
            pass


async def test_each_kind_of_id_is_checked_against_the_file(store, tmp_path):
    plain, go = c_program("without_id", "-Wl,--build-id=none"), go_program("sent", "-B none")
    extract = binaries.extract(go.full, tmp_path)
    async with replica(store) as channel:
        agent = Agent(channel)
        await agent.upload(htlhash(plain.full), plain.full.read_bytes(), HTLHASH)
        await agent.upload(go.ids.htlhash, extract.read_bytes(), HTLHASH)
        await agent.upload(go.ids.go, go.stripped.read_bytes(), GO)
        assert not await agent.should(go.ids.go.encode().hex(), ANY)
    assert stored_files(tmp_path / "store") == digests(plain.full, go.stripped, extract)


async def test_a_file_that_is_not_what_it_claims_is_refused_and_not_asked_for_again(store, app, tmp_path):
    plain, bazel = c_program("without_id", "-Wl,--build-id=none"), bazel_program("first")
    async with replica(store) as channel:
        agent = Agent(channel)
        for build_id, id_type, data, cause in (
            ("ab" * 20, GNU, app.full.read_bytes(), "does not have the build id"),
            ("ab" * 16, HTLHASH, app.full.read_bytes(), "does not have the build id"),
            (app.ids.gnu, GNU, b"#!/bin/sh\n" * 20, "ELF"),
            (plain.ids.htlhash, HTLHASH, plain.debug.read_bytes(), "--debuginfo-strip=false"),
            (bazel.ids.gnu, GNU, bazel.debug.read_bytes(), "Bazel"),
        ):
            code, details = await refusal(agent.upload(build_id, data, id_type))
            assert code is StatusCode.INVALID_ARGUMENT and cause in details
            assert await refusal(agent.initiate(build_id, len(data), id_type)) == (code, details)
        assert await agent.should(app.ids.gnu)
    assert not stored_files(tmp_path / "store")


async def test_one_bazel_program_does_not_keep_out_the_others(store):
    bazel = bazel_program("first")
    async with replica(store) as channel:
        await Agent(channel).upload(bazel.ids.gnu, bazel.full.read_bytes())
        assert await Agent(channel).should(bazel.ids.gnu)


async def test_a_store_that_is_down_is_never_a_no(store, app, tmp_path):
    data = app.full.read_bytes()
    async with replica(store) as channel:
        agent = Agent(channel)
        info = {1: app.ids.gnu, 2: f"1-{len(data)}"}
        (tmp_path / "store").rmdir()
        for call in (
            agent.should(app.ids.gnu),
            agent.initiate(app.ids.gnu, len(data)),
            agent.send(info, data),
            agent.call("MarkUploadFinished", info),
        ):
            code, details = await refusal(call)
            assert code is StatusCode.UNAVAILABLE and "store" in details
        (tmp_path / "store").mkdir()
        await agent.upload(app.ids.gnu, data)
    assert stored_files(tmp_path / "store") == digests(app.full)


async def test_bad_calls_are_told_why_and_store_nothing(store, app, tmp_path):
    data = app.full.read_bytes()
    async with replica(store, max_file_bytes="4MiB", max_recv_msg_size_mib=1) as channel:
        agent = Agent(channel)
        info, large = await agent.initiate(app.ids.gnu, len(data)), await agent.initiate(app.ids.gnu, 2 << 20)
        for call, expected, cause in (
            (agent.should("../../x"), StatusCode.INVALID_ARGUMENT, "not a GNU id"),
            (agent.initiate(app.ids.gnu, 5 << 20), StatusCode.INVALID_ARGUMENT, "max_file_bytes"),
            (agent.send(info | {2: f"1-{5 << 20}"}, data), StatusCode.INVALID_ARGUMENT, "max_file_bytes"),
            (agent.send(info | {2: "other"}, data), StatusCode.INVALID_ARGUMENT, "InitiateUpload"),
            (agent.send(info, data + b"more"), StatusCode.INVALID_ARGUMENT, "more than"),
            (agent.send(info, data[:-1]), StatusCode.UNAVAILABLE, "ended before"),
            (agent.send(large, bytes(2 << 20)), StatusCode.RESOURCE_EXHAUSTED, "too large"),
            (agent.stream(iter([b"\xff"])), StatusCode.INVALID_ARGUMENT, "protobuf"),
            (agent.call("MarkUploadFinished", info), StatusCode.FAILED_PRECONDITION, "Upload first"),
            (agent.call("Other", {}), StatusCode.UNIMPLEMENTED, "only symbol files"),
        ):
            code, details = await refusal(call)
            assert code is expected and cause in details
        assert not await agent.should(app.ids.gnu, kind=2)  # sources
    assert not stored_files(tmp_path / "store")


async def test_waiting_uploads_do_not_block_their_connection_and_a_silent_one_loses_its_turn(store, app, tmp_path):
    files = {one.ids.gnu: one.full.read_bytes() + bytes(5 << 20) for one in map(c_program, ("one", "two", "three"))}
    async with replica(store, max_concurrent=1, timeout="3s") as channel:
        agent = Agent(channel)
        silent = channel.stream_unary(SERVICE + "Upload")()
        await silent.write(encode({1: encode(await agent.initiate(app.ids.gnu, 100))}))
        await asyncio.gather(*(agent.upload(*file) for file in files.items()))
        code, details = await refusal(silent)
        assert code is StatusCode.UNAVAILABLE and "silent" in details
    assert len(stored_files(tmp_path / "store")) == len(files)


async def test_tls_and_a_token(store, app, tmp_path):
    authority = Authority(tmp_path)
    credentials = authority.for_sender("grpc", identified=False)
    async with replica(store, credentials, tls=authority.identity, auth={"bearer_token": "right"}) as channel:
        for metadata in ([], [("authorization", "Bearer wrong")]):
            agent = Agent(channel, metadata=metadata)
            for call in (agent.should(app.ids.gnu), agent.send({1: app.ids.gnu, 2: "1-1"}, b"x")):
                assert (await refusal(call))[0] is StatusCode.UNAUTHENTICATED
        assert await Agent(channel, metadata=[("authorization", "Bearer right")]).should(app.ids.gnu)


def test_it_is_off_by_default_and_on_loopback_and_its_store_is_a_source(store, tmp_path):
    ends = "receivers: {otlp: {protocols: {http: }}}\nexporters: {otlp_http: {endpoint: 'http://127.0.0.1:1'}}\n"
    listed, uploads = f"symbolizer: {{sources: [store: {{url: '{store}'}}]}}\n", f"uploads: {{store: {{url: '{store}'}}"

    def load(text):
        (file := tmp_path / "config.yaml").write_text(ends + text)
        return load_config(file)

    assert load(listed).uploads is None
    for text in (uploads + ", parca: }", listed + uploads + ", parca: }"):
        config = load(text)
        assert config.uploads.parca.endpoint == "127.0.0.1:7071"
        assert [source.store.url for source in config.symbolizer.sources] == [store]


async def test_a_running_stage_takes_uploads(store, app, tmp_path):
    endpoint = f"127.0.0.1:{free_port()}"
    config = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": f"127.0.0.1:{free_port()}"}}}},
        "exporters": {"otlp_http": {"endpoint": f"http://127.0.0.1:{free_port()}"}},
        "uploads": {"parca": {"endpoint": endpoint}, "store": {"url": store}},
    }
    with Stage(tmp_path / "stage", config) as stage:
        async with grpc.aio.insecure_channel(endpoint) as channel:
            await Agent(channel, wait_for_ready=True).upload(app.ids.gnu, app.full.read_bytes())
        assert stage.metric("agent_uploads_total", outcome="stored") == 1
        assert stage.stop() == 0
    assert stored_files(tmp_path / "store") == digests(app.full)


@pytest.mark.parametrize("asks_first", [True, False])
async def test_a_file_that_an_agent_offers_again_counts_as_seen_once_a_day(store, app, tmp_path, asks_first):
    data, seen = app.full.read_bytes(), tmp_path / "store" / "seen" / digests(app.full).pop()
    async with replica(store) as channel:
        await Agent(channel).upload(app.ids.gnu, data)
    seen.unlink(missing_ok=True)

    async with replica(store) as channel:
        agent = Agent(channel)
        for is_first in True, False:
            if asks_first:
                assert not await agent.should(app.ids.gnu)
            else:
                assert (await refusal(agent.initiate(app.ids.gnu, len(data))))[0] is StatusCode.ALREADY_EXISTS
            assert seen.exists() == is_first
            seen.unlink(missing_ok=True)


async def test_an_agent_gets_its_answer_when_the_file_cannot_be_marked_as_seen(store, app, tmp_path, caplog):
    (tmp_path / "store").mkdir(exist_ok=True)
    (tmp_path / "store" / "seen").touch()
    async with replica(store) as channel:
        await Agent(channel).upload(app.ids.gnu, app.full.read_bytes())
        assert not await Agent(channel).should(app.ids.gnu)
    assert caplog.text.count("`store prune` will not know") == 1
