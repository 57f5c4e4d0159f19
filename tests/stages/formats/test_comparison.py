import subprocess

import pytest

from stages.formats.comparison import Comparison
from stages.formats.folded import to_two_columns
from stages.formats.stable_names import stable_name
from symbolizer import open_executable, resolve
from tests.stages.formats.merging import merge, sampled_at
from tests.support.batches import Builder, frame
from tests.support.meaning import build_of
from tests.support.tools import need


def two_columns(new, old, normalize=True):
    comparison = Comparison(merge(*new), merge(*old), normalize=normalize)
    return [line.decode().strip().rsplit(" ", 2) for line in to_two_columns(comparison, *comparison.sample_types)]


def test_scaling_many_small_stacks_down_loses_no_weight():
    old = {f"{caller};f{number}": 1 for caller in "ab" for number in range(50)}
    lines = two_columns([build_of({"a": 10}, 2)], [build_of(old, 1)])
    assert [sum(int(weight) for stack, weight, _ in lines if f";{caller};" in stack) for caller in "ab"] == [5, 5]


def test_several_programs_are_told_apart():
    lines = two_columns([build_of({"f": 1}, 2, "a"), build_of({"f": 1}, 2, "b")], [build_of({"f": 2}, 1, "b")])
    assert lines == [["a;f", "0", "1"], ["b;f", "2", "1"]]


def test_a_second_is_no_change_from_a_second_at_another_rate():
    new, old = (sampled_at(hertz, build_of({"f": hertz}, 1)) for hertz in (100, 20))
    assert two_columns([new], [old], normalize=False) == [["shop;f", "100", "100"]]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("main::'lambda'(int)::operator()(int) const", "main::'lambda0'(int)::operator()(int) const"),
        ("run<main::{lambda(int)#1}>()", "run<main::{lambda(int)#12}>()"),
        ("main::$_0::operator()() const", "main::$_1::operator()() const"),
        ("parse", "parse.constprop.0.isra.0"),
        ("parse", "parse.cold"),
        ("parse.llvm.123", "parse.llvm.98765"),
        ("parse(int)", "parse(int) (.part.0)"),
        ("parse(int)", "parse(int) [clone .isra.0] [clone .cold]"),
        ("main._omp_fn.0", "main._omp_fn.1"),
        ("shop::main::{closure#0}", "shop::main::{closure#2}"),
        ("shop::total::h0123456789abcdef", "shop::total::hfedcba9876543210"),
        ("main.serve.func1", "main.serve.func2"),
        ("acme.io/shop.(*Cart).Add.func1.2", "acme.io/shop.(*Cart).Add.func3.1"),
        ("main.main.gowrap1", "main.main.gowrap2"),
        ("main.main.func1.gowrap1", "main.main.func2.gowrap2"),
        ("main.walk-range1", "main.walk-range2"),
        ("closure #1 in total()", "closure #2 in total()"),
        ("mem.sort__anon_1234", "mem.sort__anon_1301"),
        ("Shop$$Lambda$12/0x00007f1c.run()", "Shop$$Lambda$14/0x00007e00.run()"),
        ("Shop.lambda$main$0(int)", "Shop.lambda$main$1(int)"),
        ("JS:*total /srv/cart.js:12:3", "JS:~total /srv/cart.js:14:3"),
    ],
)
def test_what_a_rebuild_renumbers_is_left_out(one, other):
    assert stable_name(one) == stable_name(other)


@pytest.mark.parametrize(
    "name", ["sha256", "main.func1", "acme.io/shop.func2", "main.(*Pool).cold", "array<int, 3>::at", "libc.so.6"]
)
def test_other_numbers_stay(name):
    assert stable_name(name) == name


def test_the_closures_of_one_build_stay_apart():
    side = build_of({"main.main.func1": 1, "main.main.func2": 2}, 1)
    assert [stack for stack, *_ in two_columns([side], [side])] == ["shop;main.main.func1", "shop;main.main.func2"]


def program(*stacks, file="shop", process="shop", **ids):
    """Each stack is one location, with its frames from the innermost."""
    batch = Builder()
    for frames in stacks:
        batch.process(
            [batch.location(batch.mapping(file, **ids), 1, frames=frames)], {"process.executable.name": process}
        )
    return batch.bytes()


def test_a_call_that_the_compiler_now_inlines_still_lines_up():
    batch, frames = Builder(), [frame("tax", 2), frame("main", 1)]
    batch.process([batch.location(batch.mapping("shop"), 1, frames=[one]) for one in frames])
    assert two_columns([program(frames)], [batch.bytes()]) == [["shop;main;tax", "1", "1"]]


@pytest.mark.parametrize(("old_id", "stack"), [("aa", "shop;main;tax"), ("bb", "shop;main")])
def test_a_side_without_inlined_calls_folds_the_others_unless_it_is_the_same_build(old_id, stack):
    new, old = program([frame("tax", 2), frame("main", 1)], gnu="aa"), program([frame("main", 1)], gnu=old_id)
    assert two_columns([new], [old])[-1][0] == stack


def test_a_renamed_library_lines_up_and_another_one_does_not():
    def names_of_old_files(new_function):
        new = merge(program([frame(new_function)], file="libz.so.1.3"))
        old = merge(program([frame("inflate")], [], file="libz.so.1.2"))
        return {location.file.name for location in Comparison(new, old, normalize=True).alignment.old}

    assert names_of_old_files("inflate") == {"libz.so.1.3"}
    assert names_of_old_files("decompress") == {"libz.so.1.2"}


SOURCE = """
template <class F> __attribute__((noinline)) long run(F f, int n) { return f(n) + 1; }
static inline long mix(long x) { return x * x % 1009 + x / 7; }
int main(int count, char**) {
#ifdef NEW
  auto never = [](int x) { return x; };
#endif
  return run([&](int n) { long sum = 0; for (int i = 0; i < n; i++) sum += mix(i + count); return sum; }, count);
}
"""


def test_a_new_lambda_and_debug_information_on_one_side_change_nothing(tmp_path):
    def profile_of(name, *flags):
        """One sample at each byte of the function that runs the lambda."""
        subprocess.run(
            [need("g++"), "-O2", *flags, "-xc++", "-", "-o", tmp_path / name], input=SOURCE.encode(), check=True
        )
        symbols = subprocess.run([need("nm"), "-S", tmp_path / name], check=True, capture_output=True, text=True).stdout
        [(start, size)] = [
            [int(part, 16) for part in line.split()[:2]] for line in symbols.splitlines() if "_Z3run" in line
        ]
        with open_executable(tmp_path / name, cache_dir=tmp_path / "cache") as index:
            stacks = resolve([index], list(range(start, start + size))).frames()
        return stacks, program(*stacks, file=name, process=name)

    (new_stacks, new), (old_stacks, old) = profile_of("shop-2", "-g", "-DNEW"), profile_of("shop-1")
    assert max(map(len, new_stacks)) > 1 and new_stacks[0][-1].name != old_stacks[0][-1].name
    [(stack, was, now)] = two_columns([new], [old], normalize=False)
    assert stack.startswith("shop-2;long run<") and was == now
