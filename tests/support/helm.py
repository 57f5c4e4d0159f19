"""Helm, and what it makes of our chart."""

import json
import subprocess

import yaml

from tests.support.tools import ROOT, from_conda_forge

CHARTS = ROOT / "configs" / "helm"
CHART = CHARTS / "otlp-symbolizer"
SWITCHES = {name: {"enabled": True} for name in ("keda", "podMonitor", "alerts", "dashboard")}


def helm(*arguments, values=None):
    """The finished process."""
    command = [from_conda_forge("kubernetes-helm") / "bin" / "helm", *arguments, *["--values", "-"] * bool(values)]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def rendered(values):
    """The chart's objects, by kind and name."""
    done = helm("template", "otlp-symbolizer", CHART, values=values)
    assert done.returncode == 0, done.stderr
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(done.stdout) if each}
