"""The shipped rules and dashboard, as Prometheus's own `promtool` sees them."""

import json
import re

import pytest

from tests.support.alerts import ALERTS, QUERIES, RULES, promtool
from tests.support.tools import ROOT

FLAT, RISING = "0x60", "0+1x60"

# A series, its values when all is well, and its values when the alert must fire.
CAUSES = {
    "Down": ('otlp_symbolizer_ready{job="kubernetes-pods"}', "1x60", "1x30 stale"),
    "NotReady": ("otlp_symbolizer_ready", "1x55 0x5", FLAT),
    "Stuck": ("otlp_symbolizer_healthy", "1x60", FLAT),
    "FallingBehind": ('otlp_symbolizer_consumer_lag_records{topic="raw"}', "90000-1000x60", "0+100x60"),
    "DeferredOverdue": ('otlp_symbolizer_oldest_waiting_seconds{topic="deferred"}', "300x60", "0+60x60"),
    "TenantPaused": ("otlp_symbolizer_paused_tenants", "0x50 1x10", "0 1 " * 31),
    "OverflowAging": ('otlp_symbolizer_oldest_waiting_seconds{topic="overflow"}', "600x60", "0+60x60"),
    "RecordsExpired": ("otlp_symbolizer_offset_resets_total", FLAT, "0x55 1x5"),
    "DeadLetters": ('otlp_symbolizer_delivered_records_total{outcome="dead_letter"}', "0 1x60", "0x55 1x5"),
    "RecordsNotSymbolized": ("otlp_symbolizer_unsupported_batches_total", FLAT, RISING),
    "BackendRejects": ("otlp_symbolizer_rejected_profiles_total", FLAT, RISING),
    "SourceFailing": ('otlp_symbolizer_source_requests_total{outcome="unavailable"}', "0x50 1x10", RISING),
    "BuildsFailing": ('otlp_symbolizer_index_builds_total{outcome="failed"}', "0x50 1x10", RISING),
    "FramesUnnamed": ('otlp_symbolizer_frames_total{outcome="unnamed",reason="malformed"}', RISING, "0+50x60"),
    "UnnamedShareHigh": ('otlp_symbolizer_frames_total{outcome="unnamed",reason="not_found"}', "0+40x60", "0+100x60"),
}
# None of these is a cause for alarm.
BACKGROUND = [
    {"series": 'otlp_symbolizer_frames_total{outcome="named"}', "values": "0+100x60"},
    {"series": 'otlp_symbolizer_frames_total{outcome="kept",reason="not_found"}', "values": "0+100x60"},
    {"series": 'otlp_symbolizer_consumer_lag_records{topic="later"}', "values": "0+1000x60"},
    {"series": 'otlp_symbolizer_waiting_topic_info{topic="later",role="deferred"}', "values": "1x60"},
]


@pytest.mark.parametrize("alert", ALERTS)
def test_an_alert_fires_on_its_cause_alone(alert, tmp_path):
    series, *values = CAUSES[alert.removeprefix("OtlpSymbolizer")]
    firing = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}}) or vector(0)'
    cases = [
        {
            "interval": "1m",
            "input_series": [{"series": series, "values": course}, *BACKGROUND],
            "promql_expr_test": [
                {"expr": firing, "eval_time": "1h", "exp_samples": [{"labels": "{}", "value": count}]}
            ],
        }
        for count, course in enumerate(values)
    ]
    (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": cases}))
    promtool("test", "rules", tmp_path / "test.yaml")


def test_the_rules_and_the_dashboards_queries_are_valid(tmp_path):
    queries = [{"record": f"panel{at}", "expr": re.sub(r"\$__\w+", "5m", query)} for at, query in enumerate(QUERIES)]
    (tmp_path / "panels.yaml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": queries}]}))
    promtool("check", "rules", RULES, tmp_path / "panels.yaml")


def test_each_alert_is_explained():
    headings = re.findall(r"^#+ `?(\w+)", (ROOT / "docs" / "operations.md").read_text(), re.MULTILINE)
    assert set(ALERTS) <= set(headings)
