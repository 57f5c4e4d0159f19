"""The shipped alert rules and dashboard, and Prometheus's own checker."""

import json
import subprocess

import yaml

from tests.support.tools import ROOT, need

RULES = ROOT / "configs" / "alerts.yaml"
DASHBOARD = json.loads((ROOT / "configs" / "grafana-dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
ALERTS = {rule["alert"]: rule["expr"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]}


def promtool(*arguments, **options):
    done = subprocess.run([need("promtool"), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
