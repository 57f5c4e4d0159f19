"""Batches of 4 MiB, as a host with many processes sends them, put together from a capture's batches."""

import random

from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

BATCH_BYTES = 4 << 20
SAMPLES_OF_A_PROCESS = 20
_TABLES = "mapping", "location", "function", "link", "attribute", "stack"


def large_batch(batches, seed):
    """The capture's samples, dealt out to small processes, round after round.

    From the second round on, each native leaf moves by a byte a round, so that its address and its stack are new.
    """
    host, number = _Host(random.Random(seed)), 0
    while host.data.ByteSize() < BATCH_BYTES:
        host.add(ProfilesData.FromString(batches[(seed + number) % len(batches)]), number // len(batches))
        number += 1
    while host.data.ByteSize() > BATCH_BYTES:
        del host.data.resource_profiles[-4:]
    return host.data.SerializeToString()


class _Host:
    def __init__(self, chance):
        self.data, self._chance, self._known = ProfilesData(), chance, {}
        self._text("")
        for table in _TABLES:
            getattr(self.data.dictionary, f"{table}_table").add()
            self._known[table, b""] = 0

    def add(self, source, shift):
        self._source, self._shift, self._copied = source.dictionary, shift, {}
        for resource in source.resource_profiles:
            self._renumber(resource)
            for scope in resource.scope_profiles:
                for profile in scope.profiles:
                    self._deal_out(resource, scope, profile)

    def _deal_out(self, resource, scope, profile):
        samples = list(profile.samples)
        del profile.samples[:]
        for at in range(0, len(samples), SAMPLES_OF_A_PROCESS):
            process = self.data.resource_profiles.add(resource=resource.resource, schema_url=resource.schema_url)
            for attribute in process.resource.attributes:
                if attribute.value.HasField("int_value"):
                    attribute.value.int_value = self._chance.randrange(1 << 22)
            container = {"string_value_strindex": self._text(self._chance.randbytes(32).hex())}
            process.resource.attributes.add(key_strindex=self._text("k8s.pod.uid"), value=container)
            own = process.scope_profiles.add(scope=scope.scope, schema_url=scope.schema_url, profiles=[profile])
            own.profiles[0].samples.extend(samples[at : at + SAMPLES_OF_A_PROCESS])
            for sample in own.profiles[0].samples:
                times = sample.timestamps_unix_nano
                times[:] = [time + self._shift * self._chance.randrange(1 << 20) for time in times]

    def _renumber(self, message):
        """OTLP's field names tell which table an index points into."""
        for field, value in message.ListFields():
            table, _, ending = field.name.rpartition("_")
            table = "string" if ending.startswith("strind") else table
            if field.message_type:
                for inner in value if field.is_repeated else [value]:
                    self._renumber(inner)
            elif ending in ("indices", "strindices"):
                value[:] = [self._copy(table, index) for index in value]
            elif ending in ("index", "strindex"):
                setattr(message, field.name, self._copy(table, value))

    def _copy(self, table, index):
        if table == "string":
            return self._text(self._source.string_table[index])
        if (table, index) not in self._copied:
            entry = getattr(self._source, f"{table}_table")[index]
            self._renumber(entry)
            if table == "stack" and entry.location_indices:
                entry.location_indices[0] = self._moved(entry.location_indices[0])
            self._copied[table, index] = self._enter(table, entry)
        return self._copied[table, index]

    def _moved(self, index):
        leaf = type(original := self.data.dictionary.location_table[index])()
        leaf.CopyFrom(original)
        leaf.address += 0 if leaf.lines else self._shift  # a name that was sent must stay true
        return self._enter("location", leaf)

    def _enter(self, table, entry):
        entries, key = getattr(self.data.dictionary, f"{table}_table"), (table, entry.SerializeToString())
        if key not in self._known:
            entries.append(entry)
            self._known[key] = len(entries) - 1
        return self._known[key]

    def _text(self, text):
        if text not in self._known:
            self._known[text] = len(self.data.dictionary.string_table)
            self.data.dictionary.string_table.append(text)
        return self._known[text]
