"""What a batch itself says about a Go program's file: that it is another build."""

import pytest
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from stages.decode import decode
from stages.deduplicate import deduplicate
from stages.resolve import resolve
from symbolizer.executables import ExecutableId
from tests.support.batches import Builder, frame, frames_of, make_index, rewrite
from tests.support.naming import names_of, rewriter_for

HTLHASH = "ab" * 16
GENERIC = "main.sum[go.shape.struct { a []int }]"
TOTAL = [frame("main.add", 3, "main.go"), frame("main.total", 9, "main.go")]
CODE = {
    0x1000: TOTAL,
    0x1010: [frame("main.next", 20, "main.go")],
    0x1100: [frame(GENERIC, 30, "main.go")],
    0x1200: [frame("runtime.memmove.abi0", 40, "memmove.s")],
    0x1300: [frame("main." + "x" * 2000, 50, "main.go")],
}


@pytest.fixture
def go(tmp_path):
    with make_index(tmp_path / "go", CODE) as index:
        yield {"aa": index, "bb": index}


def batch_with(address, sent, kind="go", **ids):
    """The frame under test, an unnamed one of the same executable, and one of another with the same file."""
    batch, ids = Builder(), ids or {"htlhash": HTLHASH}
    batch.location(batch.mapping(gnu="aa", **ids), address, kind, sent)
    batch.location(batch.mapping(gnu="aa", **ids), 0x1001)
    batch.location(batch.mapping(gnu="bb"), 0x1001)
    return batch.bytes()


def profilers(name):
    return [frame(name, 7, "main.go", system_name="")]


@pytest.mark.parametrize("names", ["full", "short", "none"])
@pytest.mark.parametrize(
    ("address", "name"), [(0x1000, "main.refund"), (0x100E, "main.next"), (0x1100, "main.max[...]"), (0x1010, "main.n")]
)
def test_a_go_name_that_contradicts_ours_keeps_the_whole_executable_as_it_came(go, address, name, names):
    output = rewrite(batch_with(address, profilers(name)), go, names)
    assert frames_of(output)[1:] == [profilers(name), [], TOTAL]


def test_the_contradicted_executable_is_reported(go):
    batch = decode(batch_with(0x1000, profilers("main.refund")))
    answers = resolve(deduplicate(batch, dict.fromkeys(batch.executables, go["aa"])))
    assert answers.wanted.contradicted == {ExecutableId("aa", "", HTLHASH)}


def test_a_name_that_agrees_at_one_address_still_counts_at_another(go):
    batch = Builder(batch_with(0x1000, profilers("main.total")))
    batch.dictionary.location_table.append(batch.dictionary.location_table[1])
    batch.dictionary.location_table[-1].address = 0x1100
    assert frames_of(rewrite(batch.bytes(), go))[2] == []


@pytest.mark.parametrize("names", ["full", "short", "none"])
@pytest.mark.parametrize(
    ("address", "sent", "kind"),
    [
        (0x1000, profilers("main.total"), "go"),
        (0x1000, profilers("main.add"), "go"),  # an inlined call
        (0x100F, profilers("main.next"), "go"),  # the profiler looks a return address up before it takes 1 from it
        (0x1100, profilers("main.sum[...]"), "go"),
        (0x1100, profilers("main.sum"), "go"),
        (0x1200, profilers("runtime.memmove"), "go"),
        (0x1300, profilers("main." + "x" * 2000), "go"),
        (0x1050, profilers("main.elsewhere"), "go"),  # outside every function
        (0x1000, profilers(""), "go"),
        (0x1000, [frame("[app]", system_name="")], "go"),
        (0x1000, profilers("main.other") * 2, "go"),
        (0x1000, profilers("other"), "native"),
    ],
)
def test_what_is_no_contradiction(go, address, sent, kind, names):
    once = rewrite(batch_with(address, sent, kind), go, names)
    assert frames_of(once)[2] == TOTAL
    batch = decode(once)
    assert not resolve(deduplicate(batch, dict.fromkeys(batch.executables, go["aa"])), names).wanted.contradicted


def test_gos_own_pprof_is_no_evidence_because_it_hides_wrappers(go):
    message = batch_with(0x1000, [frame("main.wrapped", 7, "main.go")], go="a/b")
    assert frames_of(rewrite(message, go))[2] == TOTAL


async def test_one_changed_name_in_a_real_capture_keeps_its_go_frames(demo_batches, demo_symbols, tmp_path):
    data = ProfilesData.FromString(max(demo_batches, key=len))
    strings = data.dictionary.string_table
    (symbols := tmp_path / "symbols").symlink_to(demo_symbols)

    async def deep_go_frames():
        async with rewriter_for(symbols) as rewriter:
            chains = names_of(await rewriter.rewrite(data.SerializeToString()))
        return sum(len(names) > 1 and names[-1].startswith(("main.", "runtime.")) for names in chains)

    assert await deep_go_frames() > 0
    strings[list(strings).index("main.checkout")] = "main.old"
    assert await deep_go_frames() == 0
