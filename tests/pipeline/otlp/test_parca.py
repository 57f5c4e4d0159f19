"""What gRPC exports, judged by a reader that looks one function back, as Parca does, and by a correct one."""

import asyncio
from collections import Counter

import pytest
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from examples import demo_capture
from pipeline.config.load import load_config
from pipeline.config.root import Config
from pipeline.delivery.interfaces import Record, Refused
from pipeline.run import open_delivery
from pipeline.telemetry.health import Health
from pipeline.terminal import UsageError
from stages.samples.inlining import inline_attributes
from stages.samples.parca import with_resources_and_scopes
from tests.pipeline.otlp.harness import exporting
from tests.pipeline.otlp.peers import BACKENDS, grpc_backend, refuse_empty_keys
from tests.support.kafka_pipeline import Gate
from tests.support.meaning import Meaning, in_revision, older_batch, rich_batch
from tests.support.tools import ROOT, cli


@pytest.fixture(scope="module")
def named(demo_symbols, tmp_path_factory):
    directory = tmp_path_factory.mktemp("parca")
    flags = ["--symbols", demo_symbols, "--cache-dir", directory / "cache", "--output", directory / "named"]
    assert cli("replay", demo_capture.PROFILES, *flags).returncode == 0
    return demo_capture.batches(directory / "named")


def profiles_in(data):
    return [p for resource in data.resource_profiles for scope in resource.scope_profiles for p in scope.profiles]


def stacks(messages, back=0):
    """How many samples have each stack, to a reader that looks `back` functions before the one that a line names."""
    found = Counter()
    for data in map(ProfilesData.FromString, messages):
        tables = data.dictionary
        texts = list(tables.string_table)
        functions = [
            (texts[one.name_strindex], texts[one.system_name_strindex], texts[one.filename_strindex], one.start_line)
            for one in tables.function_table
        ]
        frames = [
            (location.address, *((functions[max(line.function_index - back, 0)], line.line) for line in location.lines))
            for location in tables.location_table
        ]
        for sample in (sample for profile in profiles_in(data) for sample in profile.samples):
            stack = tuple(frames[index] for index in tables.stack_table[sample.stack_index].location_indices)
            found[stack] += len(sample.timestamps_unix_nano)
    return found


async def delivered(messages, limit=4 << 20, **settings):
    async with grpc_backend(limit=limit, judge=refuse_empty_keys) as backend:
        config = Config(exporters={"otlp_grpc": {"endpoint": f"http://127.0.0.1:{backend.port}"} | settings})
        async with open_delivery(config, Gate(), Health()) as deliver:
            for message in messages:
                await asyncio.wait_for(deliver(Record(message)), 60)
    return [request.body for request in backend.requests]


def test_parca_reads_every_sample_of_an_ordinary_batch_wrongly(named):
    assert not stacks(named, back=1) & stacks(named)


@pytest.mark.parametrize("key", [{}, {"compatibility": "parca"}])
@pytest.mark.parametrize("limits", [{}, {"max_request_bytes": 30_000}, {"limit": 30_000, "compression": "none"}])
async def test_both_readers_get_every_sample_right(named, limits, key):
    sent, truth = await delivered(named, **key, **limits), stacks(named)
    assert (len(sent) > len(named)) == bool(limits)
    assert truth.total() == 1965
    assert stacks(sent, back=1) == stacks(sent) == truth


async def test_the_profilers_own_names_are_right_too(demo_batches):
    assert stacks(demo_batches, back=1) != stacks(demo_batches)
    assert stacks(await delivered(demo_batches), back=1) == stacks(demo_batches)


async def test_a_second_pass_doubles_only_what_is_new(named):
    once = await delivered(named)
    assert await delivered(once) == once
    grown = ProfilesData.FromString(once[0])
    functions = grown.dictionary.function_table
    size = len(functions)
    functions.add(name_strindex=1)
    for location, index in zip(grown.dictionary.location_table[1:], (size, 1, size - 2), strict=False):
        location.lines.add(function_index=index)  # as naming does, which may reuse the first of a pair
    [twice] = await delivered([grown.SerializeToString()])
    assert len(ProfilesData.FromString(twice).dictionary.function_table) == size + 2
    assert stacks([twice], back=1) == stacks([twice]) == stacks([grown.SerializeToString()])


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("missing", [{"resource"}, {"scope"}, {"resource", "scope"}])
async def test_every_resource_and_scope_is_present(transport, missing, is_old):
    batch = rich_batch()
    last = batch.data.resource_profiles[-1]
    for name, owner in (("resource", last), ("scope", last.scope_profiles[-1])):
        if name in missing:
            owner.ClearField(name)
    if is_old:
        batch.data.ClearField("dictionary")
    async with BACKENDS[transport]() as backend, exporting(transport, backend.port) as exporter:
        await exporter.send(Record(batch.data.SerializeToString()))
    sent = ProfilesData.FromString(backend.requests[0].body)
    assert all(resource.HasField("resource") for resource in sent.resource_profiles)
    assert all(scope.HasField("scope") for resource in sent.resource_profiles for scope in resource.scope_profiles)
    assert profiles_in(sent) == profiles_in(batch.data)


@pytest.mark.parametrize("revision", ["1.10", "1.9", "1.8"])
@pytest.mark.parametrize("key", [{}, {"compatibility": "parca"}])
async def test_nothing_else_changes(revision, key):
    plain = inline_attributes(rich_batch().bytes())
    [sent] = await delivered([in_revision(plain, revision)], **key)
    assert Meaning(in_revision(sent, revision, back=True)).samples == Meaning(plain).samples


async def test_what_makes_parca_refuse_a_whole_batch_is_fixed():
    batch = rich_batch()
    absent, empty, present = profiles_in(batch.data)
    absent.ClearField("period_type")
    empty.period_type.Clear()
    absent.profile_id = bytes(16)
    batch.data.resource_profiles[0].scope_profiles[0].profiles.add()
    batch.dictionary.link_table[0].trace_id = bytes(16)
    [sent] = map(ProfilesData.FromString, await delivered([batch.bytes()], compatibility="parca"))
    assert [p.period_type for p in profiles_in(sent)] == [absent.sample_type, empty.sample_type, present.period_type]
    assert [p.profile_id for p in profiles_in(sent)] == [b"", empty.profile_id, present.profile_id]
    assert not sent.dictionary.link_table[0].ByteSize()


async def test_a_dangling_function_gets_no_name():
    batch = rich_batch(1, 1)
    lines = batch.dictionary.location_table[1].lines
    for index in (len(batch.dictionary.function_table), 2**31 - 1, -1):
        lines.add(function_index=index)
    [sent] = map(ProfilesData.FromString, await delivered([batch.bytes()]))
    assert [line.function_index for line in sent.dictionary.location_table[1].lines] == [2, 4, 0, 0, 0]
    assert not sent.dictionary.function_table[0].ByteSize()


@pytest.mark.parametrize(
    "record",
    [
        Record(with_resources_and_scopes(older_batch())),
        Record(b"\xff garbage"),
        Record(rich_batch().bytes(), problem="too large"),
    ],
)
async def test_a_batch_that_cannot_be_adapted_is_refused_only_with_the_key(record):
    async with grpc_backend() as backend, exporting("grpc", backend.port, compatibility="parca") as exporter:
        with pytest.raises(Refused, match="Parca"):
            await exporter.send(record)
        assert backend.requests == []
        async with exporting("grpc", backend.port) as default:
            await default.send(record)
    assert [request.body for request in backend.requests] == [record.value]


@pytest.mark.parametrize(
    ("exporter", "says"),
    [
        (
            "otlp_grpc: {endpoint: 'a:1', compatibility: parca, compression: zstd}",
            "Parca cannot read compression: zstd",
        ),
        ("otlp_http: {endpoint: 'http://a', compatibility: parca}", "otlp_http.compatibility: .* use otlp_grpc"),
        ("otlp_grpc: {endpoint: 'a:1', compatibility: parka}", "otlp_grpc.compatibility: expected 'none' or 'parca'"),
    ],
)
def test_settings_that_parca_cannot_take_are_refused(tmp_path, exporter, says):
    (tmp_path / "c.yaml").write_text(f"exporters: {{{exporter}}}")
    with pytest.raises(UsageError, match=says):
        load_config(tmp_path / "c.yaml", must_run=False)


def test_the_example_turns_it_on_with_what_parca_takes():
    exporter = load_config(ROOT / "configs" / "parca.yaml").exporters.otlp_grpc
    assert (exporter.compatibility, exporter.compression) == ("parca", "gzip")
