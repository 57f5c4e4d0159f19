"""The `limits` section."""

from typing import Annotated

from pydantic import Field

from pipeline.config.base import ByteSize, Duration, Section

MIB = 1 << 20


class LimitsConfig(Section):
    max_record_bytes: ByteSize = 32 * MIB
    """The largest record that is symbolized, uncompressed. Real batches reach several MB."""
    max_decompressed_bytes: ByteSize = 64 * MIB
    """The most that one compressed input, such as a Kafka record batch, may expand to."""
    max_in_flight_bytes: ByteSize = 32 * MIB
    """Input that is received and not yet acknowledged. Above it, the receiver takes no more."""
    drain_timeout: Duration = 10.0
    """How long records in flight get to finish at a shutdown or a rebalance. The rest are read again later."""
    stuck_timeout: Annotated[Duration, Field(gt=0)] = 300.0
    """/healthz fails when nothing finishes for this long beyond symbolizer.max_wait, with nothing outside to blame."""
