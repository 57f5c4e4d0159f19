"""Reads what was delivered, with aiokafka and the generated classes alone, and says what went wrong."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from google.protobuf.message import DecodeError
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from tests.faults.load import is_rubbish, template_of, tenant_of
from tests.support.kafka_samples import samples
from tests.support.kafka_stage import header
from tests.support.kafka_workload import is_named


class Seen(NamedTuple):
    source: tuple[int, int]  # partition and offset in the input
    tag: int
    digest: bytes = b""  # of an input's or a dead letter's bytes
    intact: bool = True
    named: bool = False
    part: Counter | None = None  # the samples, unless it has all of its input's


@dataclass
class Verdict:
    records: int = 0
    samples: int = 0
    lost: int = 0  # samples, as are the duplicates
    duplicates: int = 0
    dead_letters: int = 0
    split: int = 0
    deferred: int = 0
    overflowed: int = 0
    unnamed: int = 0  # of those whose symbols came in time
    problems: list[str] = field(default_factory=list)

    def expect(self, holds, problem):
        if not holds:
            self.problems.append(problem)


def tag_of(record):
    return int(dict(record.headers)["tag"])


def _source(record):
    return int(header(record, "source.partition")), int(header(record, "source.offset"))


def see_input(record):
    return Seen((record.partition, record.offset), tag_of(record), hashlib.sha1(record.value).digest())


def see_dead_letter(record):
    if header(record, "part"):
        return see_output(record)
    return Seen(_source(record), tag_of(record), hashlib.sha1(record.value).digest(), bool(header(record, "error")))


def see_output(record):
    seen = _see(record.value, is_whole=not header(record, "part"))
    return seen._replace(source=_source(record), tag=tag_of(record), intact=seen.intact and seen.tag == tag_of(record))


def see_request(tenant, body):
    """A backend is not told a record's source, so the tag stands for it. See `by_tag`."""
    seen = _see(body)
    return seen._replace(intact=seen.intact and tenant == tenant_of(seen.tag))


def _see(message, is_whole=False):
    try:
        batch = ProfilesData.FromString(message)
        [tag] = {int(resource.schema_url.removeprefix("tag-")) for resource in batch.resource_profiles}
        original = _original(template_of(tag))
        if is_whole:
            return Seen(
                (0, tag), tag, intact=_without_symbols(batch) == original.without_symbols, named=is_named(message)
            )
        found = _hashed_samples(message)
    except (DecodeError, IndexError, ValueError):
        return Seen((0, -1), -1, intact=False)
    part = None if found == original.samples else found
    return Seen((0, tag), tag, intact=found <= original.samples, named=is_named(message), part=part)


def _hashed_samples(message):
    return Counter(map(hash, samples(message).elements()))


def by_tag(records):
    return [record._replace(source=(0, record.tag)) for record in records]


class _Original(NamedTuple):
    samples: Counter
    without_symbols: tuple


@cache
def _original(template):
    return _Original(_hashed_samples(template), _without_symbols(ProfilesData.FromString(template)))


def _without_symbols(batch):
    """Takes the batch apart. The mappings are left out, since the load changes their ids."""
    addresses = [location.address for location in batch.dictionary.location_table]
    for table in ("location_table", "function_table", "string_table", "mapping_table", "attribute_table"):
        batch.dictionary.ClearField(table)
    for resource in batch.resource_profiles:
        resource.schema_url = ""
    return addresses, batch.SerializeToString()


def check(inputs, outputs, dead_letters, *, may_repeat, may_refuse, must_be_named, in_order=None):
    """Each of the three is a list of `Seen`, in the order of its topic's partitions.

    `must_be_named` tells by a tag whether that record's symbols came in time. `in_order` does so for its order.
    """
    verdict = Verdict(records=len(inputs), dead_letters=len({letter.source for letter in dead_letters}))
    by_source = {record.source: record for record in inputs}
    for what, records in (("outputs", outputs), ("dead letters", dead_letters)):
        strays = [each for each in records if each.source not in by_source or by_source[each.source].tag != each.tag]
        verdict.expect(not strays, f"{len(strays)} {what} come from no input")
    changed = sum(not output.intact for output in outputs)
    verdict.expect(not changed, f"{changed} outputs have changed samples")
    originals = {(record.source, record.digest) for record in inputs}
    whole_letters = (letter for letter in dead_letters if letter.part is None)
    altered = sum((letter.source, letter.digest) not in originals for letter in whole_letters)
    altered += sum(not letter.intact for letter in dead_letters)
    verdict.expect(not altered, f"{altered} dead letters lack their original bytes or their reason")
    sound = sum(not is_rubbish(letter.tag) for letter in dead_letters)
    verdict.expect(may_refuse or not sound, f"{sound} sound records became dead letters")
    verdict.expect(any(output.named for output in outputs), "no output gained a name")
    has_names = {each.source for each in outputs if each.named} | {letter.source for letter in dead_letters}
    unnamed = (each for each in outputs if not each.named and (each.part is None or each.source not in has_names))
    verdict.unnamed = len({output.source for output in unnamed if must_be_named(output.tag)})
    verdict.expect(not verdict.unnamed, f"{verdict.unnamed} records left unnamed, though their symbols came in time")

    _count_samples(verdict, inputs, [*outputs, *dead_letters])
    verdict.split = len({output.source for output in outputs if output.part is not None})
    verdict.expect(may_repeat or not verdict.duplicates, f"{verdict.duplicates} samples are duplicates")
    if in_order:
        sources = [output.source for output in outputs if in_order(output.tag)]
        verdict.expect(sources == sorted(sources), "records changed their order within a partition")
    return verdict


def _count_samples(verdict, inputs, arrivals):
    """Rubbish counts as one sample."""
    by_source, lacking = defaultdict(list), []
    for each in arrivals:
        by_source[each.source].append(each.part)
    for record in inputs:
        wanted = Counter([None]) if is_rubbish(record.tag) else _original(template_of(record.tag)).samples
        found = sum((wanted if part is None else part for part in by_source[record.source]), Counter())
        verdict.samples += wanted.total()
        verdict.duplicates += (found - wanted).total()
        if lost := (wanted - found).total():
            verdict.lost += lost
            lacking.append(record.source)
    verdict.expect(not lacking, f"{verdict.lost} samples are lost, such as those of (partition, offset) {lacking[:3]}")
