"""`make cluster`: the Helm chart and the Collector's files, against a real Kubernetes API server on loopback.

No pod runs, so the tests do a kubelet's work. The first run downloads Kubernetes and builds a Collector.
"""

import sys
from pathlib import Path

import pytest

sys.exit(pytest.main([str(Path(__file__).parent), "-o", "python_files=check_*.py", *sys.argv[1:]]))
