"""`--base`, on two builds that share names but no address, line or id."""

import re

import pytest

from tests.support.binaries import run
from tests.support.meaning import build_of, framed, typed

OLD = {"main;parse": 10, "main;legacy": 10, "main;send": 30}
NEW = {"main;parse": 60, "main;added": 10, "main;send": 30}


@pytest.fixture
def sides(tmp_path):
    (tmp_path / "new").write_bytes(framed([build_of(NEW, 2, "shop-2"), build_of({"other": 900}, 2, "noise")]))
    (tmp_path / "old").write_bytes(framed([build_of(OLD, 1, "shop-1"), build_of({"other": 7}, 1, "noise")]))
    return "new", "--base", "old", "--attribute", "process.executable.name=shop-*"


def test_folded_stacks_have_the_old_weight_then_the_new(replay, sides):
    result = replay(*sides, "--format", "folded", "--output", "-", "--workers", 2)
    assert result.stdout.splitlines() == [
        "shop-2;main;added 0 10",
        "shop-2;main;legacy 20 0",
        "shop-2;main;parse 20 60",
        "shop-2;main;send 60 30",
    ]
    assert "100 with 50 in the base. The base is multiplied by 2" in result.stderr


def test_go_shows_the_pprof_as_a_difference(replay, tmp_path, sides):
    replay(*sides, "--no-normalize", "--format", "pprof", "--output", "diff")
    shown = run("go", "tool", "pprof", "-top", tmp_path / "diff")
    rows = re.findall(r"^ *(-?\d+) +\S+ +\S+ +(-?\d+) +\S+ +(\w+)$", shown, re.MULTILINE)
    assert {name: (int(own), int(total)) for own, total, name in rows} == {
        "parse": (50, 50),
        "added": (10, 10),
        "legacy": (-10, -10),
        "main": (0, 50),
    }
    assert "of 50 total" in shown  # shares are of the base, as with -diff_base


def test_sides_with_nothing_in_common_are_refused(replay, tmp_path):
    (tmp_path / "new").write_bytes(typed("samples", values=[1]))
    (tmp_path / "old").write_bytes(typed("off_cpu", values=[1]))
    command = "new", "--base", "old", "--format", "html", "--output", "out"
    assert "has samples/count of cpu, and --base has off_cpu/count" in replay(*command, status=1).stderr
    assert "no samples were read from --base" in replay(*command, "--sample-type", "samples", status=1).stderr
    assert not (tmp_path / "out").exists()
