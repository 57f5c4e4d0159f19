from dataclasses import replace
from types import SimpleNamespace

import pytest

from pipeline.telemetry.holds import Held
from pipeline.telemetry.metrics import PREFIX, REGISTRY, SAMPLED_FRAMES
from pipeline.telemetry.report import sampling
from pipeline.telemetry.report.executable import ADVICE, ExecutableReport, State, merge_reports
from pipeline.telemetry.report.frame_counts import FrameCounts
from stages.decode import decode
from stages.deduplicate import deduplicate
from stages.resolve import resolve
from symbolizer.executables import ExecutableId
from symbolizer.reasons import Quality, Reason
from tests.support.batches import Builder, frame, make_index


@pytest.fixture
def index(tmp_path):
    """It names the 16 addresses from 0x1000."""
    with make_index(tmp_path / "index", {0x1000: [frame("main")]}) as index:
        yield index


@pytest.fixture
def every_batch_is_sampled(monkeypatch):
    monkeypatch.setattr(sampling, "_SHARE_OF_CPU", 1e6)


def unknown(_):
    """The pool has forgotten every executable."""


def indexed(_, quality=Quality.LINES_AND_INLINES):
    told = {"detail": "", "answers": {}, "next_try": None, "rivals": (), "line_share": 1, "memory_for_lines": None}
    return SimpleNamespace(source="symbols", quality=quality, reason=None, **told)


def count(ledger, batch, index=Reason.NOT_FOUND, tenant=""):
    decoded = decode(batch.bytes(), kernel_frames=True)
    handles = dict.fromkeys(decoded.executables, index)
    ledger.count(decoded, handles, resolve(deduplicate(decoded, handles)), tenant)
    return [(one.name, one.named, one.unnamed, one.kept, one.reason) for one in ledger.reports(lambda _: None)]


def test_each_frame_is_named_unnamed_or_kept(tmp_path):
    batch = Builder()
    mapping = batch.mapping(gnu="aa")
    for address in (0x1000, 0x1001, 0x2000):
        batch.location(mapping, address)
    batch.location(mapping, 0x2000, "go", [frame("main.main")])
    batch.location(mapping, 0x2000, "kernel")
    batch.location(0, 0x2000)
    with make_index(tmp_path / "index", {0x1000: [frame("main")]}) as index:
        assert count(FrameCounts(), batch, index) == [
            ("app", 2, 1, 1, Reason.OUTSIDE_ANY_FUNCTION),
            ("(no build id)", 0, 1, 0, Reason.NO_BUILD_ID),
        ]


def metric(name, **labels):
    return REGISTRY.get_sample_value(PREFIX + name, labels)


def test_kernel_frames_that_keep_their_names_are_no_gap():
    def counted():
        return metric("kernel_frames_total", outcome="kept"), metric("frames_total", outcome="kept", reason="not_found")

    batch, counts, before = Builder(), FrameCounts(), counted()
    batch.process([batch.location(batch.mapping("vmlinux", gnu="aa"), 0x1000, "kernel", [frame("schedule")])])
    assert count(counts, batch) == [("vmlinux", 0, 0, 1, None)]
    assert counted() == (before[0] + 1, before[1])
    assert counts.services_now(unknown, {}) == []
    assert [(one.state, one.reason) for one in counts.executables_now(unknown, {})] == [(State.KEPT, None)]


def test_frames_whose_mapping_does_not_fit_have_their_own_reason(tmp_path):
    def counted():
        reasons = "mapping_mismatch", "outside_any_function"
        return [metric("frames_total", outcome="unnamed", reason=reason) for reason in reasons]

    batch, before = Builder(), counted()
    batch.location(batch.mapping(gnu="aa"), 0x2000)
    batch.location(batch.mapping(start=0x7F0000000000, limit=0x7F0000900000, offset=0x500000, gnu="aa"), 0x7F0000000010)
    with make_index(tmp_path / "index", {0x1000: [frame("main")]}) as index:
        assert count(FrameCounts(), batch, index) == [("app", 0, 2, 0, Reason.MAPPING_MISMATCH)]
    assert counted() == [before[0] + 1, before[1] + 1]


def test_the_executable_seen_longest_ago_is_forgotten():
    ledger = FrameCounts(most_executables=2)
    for name in ("aa", "bb", "aa", "cc"):
        batch = Builder()
        batch.location(batch.mapping(name, gnu=name), 1)
        remembered = count(ledger, batch)
    assert [(name, unnamed) for name, _, unnamed, *_ in remembered] == [("aa", 2), ("cc", 1)]


class Clock:
    now = 1000

    def __call__(self):
        return self.now


def program(name, frames, service=""):
    batch = Builder()
    mapping = batch.mapping(name, gnu=name)
    batch.process([batch.location(mapping, 0x1000 + at) for at in range(frames)], {"service.name": service})
    return batch


def page_of(counts, explain=unknown):
    return [(one.name, one.recent.unnamed, one.unnamed, one.reason) for one in counts.executables_now(explain, {})]


def test_a_gap_stops_leading_the_page_once_its_symbols_come(index):
    counts = FrameCounts()
    count(counts, program("aa", 9))
    count(counts, program("bb", 1))
    assert page_of(counts) == [("aa", 9, 9, Reason.NOT_FOUND), ("bb", 1, 1, Reason.NOT_FOUND)]
    expected = [("bb", 1, 1, Reason.NOT_FOUND), ("aa", 0, 9, None)]
    assert page_of(counts, lambda ids: indexed(ids) if ids.gnu == "aa" else None) == expected  # before its next batch
    whole_run = count(counts, program("aa", 9), index)
    assert page_of(counts) == expected
    assert whole_run[0] == ("aa", 9, 9, 0, Reason.NOT_FOUND)


def test_counts_describe_the_last_few_minutes_and_an_idle_executable_keeps_its_reason():
    counts = FrameCounts(clock=(clock := Clock()))
    count(counts, program("aa", 100))
    for _ in range(20):
        clock.now += 60
        count(counts, program("bb", 1))
    assert page_of(counts) == [("bb", 6, 20, Reason.NOT_FOUND), ("aa", 0, 100, Reason.NOT_FOUND)]


@pytest.mark.parametrize(
    ("frames", "quality", "state", "reason"),
    [
        (19, Quality.LINES_AND_INLINES, State.NAMED, None),
        (40, Quality.LINES_AND_INLINES, State.PARTLY_NAMED, Reason.OUTSIDE_ANY_FUNCTION),
        (19, Quality.EXPORTED_NAMES, State.PARTLY_NAMED, Reason.OUTSIDE_ANY_FUNCTION),
    ],
)
def test_addresses_outside_any_function_have_a_reason_only_if_symbols_could_help(index, frames, quality, state, reason):
    index.image, counts = replace(index.image, quality=quality), FrameCounts()
    count(counts, program("aa", frames), index)
    [report] = counts.executables_now(lambda ids: indexed(ids, quality), {})
    assert (report.state, report.reason, report.recent.unnamed) == (state, reason, frames - 16)


def test_better_symbols_end_a_gap_at_once(index):
    index.image, counts = replace(index.image, quality=Quality.EXPORTED_NAMES), FrameCounts()
    count(counts, program("aa", 40), index)
    assert page_of(counts, indexed) == [("aa", 0, 24, None)]
    assert [(one.counts, one.gaps) for one in counts.services_now(indexed, {})] == [((0, 0, 0), [])]


def test_a_file_that_the_profilers_go_names_contradict_is_ambiguous(index):
    batch, counts = Builder(), FrameCounts()
    batch.process(
        [batch.location(batch.mapping(gnu="aa"), 0x1004, "go", [frame("main.other", 3, "a.go", system_name="")])]
    )
    assert count(counts, batch, index) == [("app", 0, 0, 1, Reason.AMBIGUOUS_ID)]
    [report] = counts.executables_now(indexed, {})
    assert report.reason is Reason.AMBIGUOUS_ID and "another build" in report.detail


def test_a_shared_librarys_frames_count_for_the_service_that_ran_them(index):
    batch, counts = Builder(), FrameCounts()
    mapping = batch.mapping("libc", gnu="aa")
    known, outside = batch.location(mapping, 0x1000), batch.location(mapping, 0x2000)
    batch.process([known, known, 1 << 20, -1], {"service.name": "whole"})
    batch.process([known, outside], {"service.name": "half"})
    batch.process([outside], {"service.name": "half"})
    batch.process([outside], {"process.executable.path": "/bin/none"})
    count(counts, batch, index)
    assert [(one.owner.service, one.counts, one.gaps) for one in counts.services_now(unknown, {})] == [
        ("unknown_service:none", (0, 1, 0), []),
        ("half", (1, 1, 0), []),
        ("whole", (1, 0, 0), []),
    ]


def add_samples(batch, files, weight, hertz=20, kind="samples", **resource):
    """One stack with a frame in each file, whose id is its name."""
    stack = [batch.location(batch.mapping(file, gnu=file), 0x1000 + at) for at, file in enumerate(files)]
    batch.process(stack, {key.replace("_", "."): value for key, value in resource.items()})
    profile = batch.data.resource_profiles[-1].scope_profiles[0].profiles[0]
    profile.sample_type.type_strindex, profile.samples[0].values[0] = batch.string(kind), weight
    profile.period, profile.period_type.unit_strindex = 10**9 // hertz, batch.string("nanoseconds")
    return batch


def work_list(counts, held=None):
    return [
        (*one.owner, round(one.share, 3), {gap.executable.name: round(gap.share, 3) for gap in one.gaps})
        for one in counts.services_now(unknown, held or {})
    ]


def test_the_work_list_ranks_teams_by_cpu_time_and_not_by_frames(every_batch_is_sampled):
    batch, counts = Builder(), FrameCounts()
    add_samples(batch, ["aa"] * 50, 100, hertz=100, service_name="api", k8s_namespace_name="test")
    add_samples(batch, ["aa"], 10**12, kind="off_cpu", service_name="api", k8s_namespace_name="test")
    add_samples(batch, ["bb", "cc"], 40, service_name="api", k8s_namespace_name="live")
    add_samples(batch, ["cc"], 40, service_name="api", k8s_namespace_name="live")
    add_samples(batch, [], 60, service_name="without native frames")
    count(counts, batch, tenant="shop")
    count(counts, add_samples(Builder(), ["aa"], 40, service_name="api", k8s_namespace_name="live"), tenant="bank")
    assert work_list(counts) == [
        ("shop", "live", "api", 0.4, {"cc": 0.4, "bb": 0.2}),
        ("bank", "live", "api", 0.2, {"aa": 0.2}),
        ("shop", "test", "api", 0.1, {"aa": 0.1}),
    ]


def test_held_records_are_on_the_work_list_for_as_long_as_they_wait_and_count_once(every_batch_is_sampled):
    counts, late = FrameCounts(clock=(clock := Clock())), ExecutableId("aa")
    waiting, held = add_samples(Builder(), ["aa"], 30, service_name="late"), {late: Held(1, 0)}
    counts.hold(decode(waiting.bytes()), [late], "shop")
    clock.now += 600
    count(counts, add_samples(Builder(), ["bb"], 10, service_name="other"))
    expected = [("shop", "", "late", 0.75, {"aa": 0.75}), ("", "", "other", 0.25, {"bb": 0.25})]
    assert work_list(counts, held) == expected
    assert [service for _, _, service, *_ in work_list(counts)] == ["other"]
    count(counts, waiting, tenant="shop")
    assert work_list(counts, held) == expected


def test_a_flood_of_batches_is_sampled_and_its_times_are_scaled_up(every_batch_is_sampled):
    counts, batch = FrameCounts(clock=Clock()), add_samples(Builder(), ["aa"], 20, service_name="api")
    for _ in range(200):
        count(counts, batch)
    [service] = counts.services_now(unknown, {})
    assert service.counts.unnamed < 50 and service.seconds == 200


def test_the_labels_of_services_are_bounded(monkeypatch, every_batch_is_sampled):
    def labels():
        return {sample.labels["service"] for sample in SAMPLED_FRAMES.collect()[0].samples}

    monkeypatch.setattr(sampling, "MOST_LABELS", 2)
    SAMPLED_FRAMES.clear()
    counts = FrameCounts(clock=(clock := Clock()))
    for service in "abc":
        clock.now += 600
        count(counts, program("aa", 1, service))
    assert labels() == {"a", "b", sampling.OTHERS}
    clock.now += 2400
    count(counts, program("aa", 1, "c"))
    assert labels() == {"b", "c", sampling.OTHERS}
    assert [one.owner.service for one in counts.services_now(unknown, {})] == ["c"]


def test_workers_reports_add_up():
    app, other = ExecutableId("aa"), ExecutableId("bb")
    first = [ExecutableReport(other, "other", named=9), ExecutableReport(app, "app", 1, 2, reason=Reason.MALFORMED)]
    merged = merge_reports([first, [ExecutableReport(app, "app", named=4)]])
    assert merged == [ExecutableReport(app, "app", 5, 2, reason=Reason.MALFORMED), first[0]]


def test_every_reason_has_advice():
    assert set(ADVICE) == set(Reason)
