"""The code of aiokafka and h2 that our patches lean on.

When one of these fails after an upgrade, read the upstream change against `patches.py` and `consumer.py` in
`pipeline/kafka/client`, or `pipeline/otlp/grpc_wire.py`. Then put the new digest here.
"""

import inspect
import pkgutil
import re
import subprocess
import sys

import pytest

from pipeline.kafka.client import consumer, patches, producer

DIGESTS = {
    "aiokafka.consumer.fetcher:PartitionRecords": "3e117e026918",
    "aiokafka.consumer.fetcher:Fetcher._proc_fetch_request": "59bf948fff47",
    "aiokafka.client:AIOKafkaClient._metadata_update": "55001f525484",
    "aiokafka.client:AIOKafkaClient.bootstrap": "6039e8c6cadf",
    "aiokafka.client:AIOKafkaClient._get_conn": "02767a716097",
    "aiokafka.consumer.consumer:AIOKafkaConsumer.__init__": "01506f316191",
    "aiokafka.consumer.consumer:AIOKafkaConsumer.start": "2f1ba7044332",
    "aiokafka.consumer.consumer:AIOKafkaConsumer.stop": "bc5da9c98595",
    "aiokafka.consumer.fetcher:Fetcher.error_future.fget": "255f98d81bc7",
    "aiokafka.consumer.fetcher:Fetcher.request_offset_reset": "e5bd8ba88386",
    "aiokafka.consumer.fetcher:Fetcher.close": "1cd24bc1c442",
    "aiokafka.consumer.group_coordinator:GroupCoordinator.__init__": "9e729f077efc",
    "aiokafka.consumer.group_coordinator:GroupCoordinator.fetch_committed_offsets": "6c049c737916",
    "aiokafka.consumer.group_coordinator:NoGroupCoordinator.__init__": "c13d479da1df",
    "aiokafka.consumer.subscription_state:Assignment.state_value": "183fea82ef48",
    "aiokafka.consumer.subscription_state:TopicPartitionState": "2b83334afadf",
    "aiokafka.client:AIOKafkaClient.send": "23450bbca1cf",
    "aiokafka.client:AIOKafkaClient._wait_on_metadata": "52b0a5ee78ef",
    "aiokafka.client:AIOKafkaClient.force_metadata_update": "cb7befef21c8",
    "aiokafka.client:AIOKafkaClient.get_random_node": "0575d90a5162",
    "aiokafka.conn:create_conn": "673276cbddb4",
    "aiokafka.conn:AIOKafkaConnection": "ba056a6f1236",
    "aiokafka.conn:OAuthAuthenticator": "2f9c85babb3f",
    "h2.connection:H2Connection._receive_frame": "39b2e16b4fd7",
    "h2.connection:H2Connection._receive_goaway_frame": "adb9adfae940",
}
# In a process of its own, where nothing is patched yet.
PRINT_DIGESTS = """
import hashlib, inspect, pkgutil, sys
import pipeline.run, pipeline.otlp.grpc_wire
for name in sys.argv[1:]:
    print(hashlib.sha256(inspect.getsource(pkgutil.resolve_name(name)).encode()).hexdigest()[:12])
"""


@pytest.fixture(scope="module")
def digests():
    printed = subprocess.check_output([sys.executable, "-c", PRINT_DIGESTS, *DIGESTS], text=True)
    return dict(zip(DIGESTS, printed.split(), strict=True))


@pytest.mark.parametrize("name", DIGESTS)
def test_upstream_is_unchanged_and_importing_us_patches_nothing(digests, name):
    assert digests[name] == DIGESTS[name]


@pytest.mark.parametrize("module", [consumer, patches, producer])
def test_each_private_name_that_we_borrow_is_in_the_guarded_code(module):
    ours = inspect.getsource(module)
    used = set(re.findall(r'[."](_[a-z]\w+)', ours))
    own = {name for name in used if re.search(rf"def {name}\b|[. ]{name}(: [^=\n]+|, [\w., ]+)? = ", ours)}
    guarded = "".join(inspect.getsource(pkgutil.resolve_name(name)) for name in DIGESTS)
    assert not {name for name in used - own if not re.search(rf"\b{name}\b", guarded)}
