"""Cutting a batch by the executables that its resources touch."""

from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from stages.decode import decode
from stages.samples.cutting import cut
from tests.support.batches import Builder, nest
from tests.support.kafka_samples import host_batch, marks
from tests.support.meaning import Meaning


def cut_at(message, *gnu_ids):
    batch = decode(message)
    return cut(batch, [ids for ids in batch.executables if ids.gnu in gnu_ids])


def test_each_executable_of_a_real_batch_parts_its_samples_without_changing_any(demo_batches):
    batch, cuts = decode(demo_batches[4]), {}
    for ids in batch.executables:
        if found := cut(batch, [ids]):
            assert ids not in decode(found.untouched).executables
            assert ids in decode(found.touched).executables
            assert cuts.setdefault(found.digest, found) == found
    assert len(cuts) > 2
    for found in list(cuts.values())[:3]:
        sides = Meaning(found.untouched), Meaning(found.touched)
        assert sorted(map(repr, sides[0].samples + sides[1].samples)) == sorted(
            map(repr, Meaning(batch.message).samples)
        )
        assert not sides[0].unused() | sides[1].unused()


def test_only_the_resources_that_touch_one_are_cut_off():
    found = cut_at(host_batch({0: ["aa"], 1: [], 2: ["bb", "cc"], 3: ["bb"]}), "aa", "cc")
    assert (marks(found.untouched), marks(found.touched)) == ([1, 3], [0, 2])


def test_a_batch_whose_every_sampled_resource_is_touched_stays_whole():
    empty = ProfilesData(resource_profiles=[{"schema_url": "no samples"}]).SerializeToString()
    assert cut_at(host_batch({0: ["aa"], 1: ["aa"]}) + empty, "aa") is None


def test_an_executable_that_no_sample_touches_holds_nothing():
    batch = Builder(host_batch({0: []}))
    batch.location(batch.mapping(gnu="aa"), 0x1000)
    batch.process([999])
    batch.data.resource_profiles[-1].scope_profiles[0].profiles[0].samples.add(stack_index=-1)
    found = cut_at(batch.bytes(), "aa")
    assert (len(Meaning(found.untouched).samples), found.touched) == (3, b"")


def test_a_batch_with_damaged_samples_stays_whole():
    assert cut_at(host_batch({0: ["aa"], 1: []}) + nest(1, 2, 2, 2, body=b"\x0f"), "aa") is None
