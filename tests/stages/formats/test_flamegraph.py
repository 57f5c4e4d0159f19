"""The page in headless Chromium, used as a person would: by pointer and keyboard."""

import pytest
from playwright.sync_api import expect, sync_playwright

from stages.formats.comparison import Comparison
from stages.formats.flamegraph import to_html
from tests.stages.formats.merging import merge, sampled_at
from tests.support.batches import Builder, frame
from tests.support.meaning import build_of, typed
from tests.support.tools import need

ROW = 18
CELLS = "rows => rows.map(row => [row.querySelector('button').title, ...[1, 2].map(n => row.cells[n].textContent)])"
HOSTILE = "</script><!--<img src=//127.0.0.1:9/x onerror=alert(1)>${alert(2)} $data \"'\u2028\\"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need("chromium", "chromium-browser", "google-chrome"))
        expect.set_options(timeout=60_000)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens these batches offline, and fails the test on any request, dialog or error."""
    page, surprises, path = browser.new_page(offline=True), [], tmp_path / "flame.html"
    ours = path.as_uri(), "blob:"  # the page, and the worker that it makes for a pattern
    page.set_default_timeout(120_000)
    page.on("request", lambda request: request.url.startswith(ours) or surprises.append(request.url))
    page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", surprises.append)
    page.on("console", lambda message: message.type != "error" or surprises.append(message.text))

    def show(*messages, base=(), normalize=True):
        profile = Comparison(merge(*messages), merge(*base), normalize=normalize) if base else merge(*messages)
        path.write_bytes(b"".join(to_html(profile, lambda _: ("not_found", "Upload it."))))
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert surprises == []


def shop():
    """all > shop > main > three boxes in order: a quarter hostile, a quarter unnamed, and half an inlined call."""
    batch = Builder()
    app, process = batch.mapping("shop"), {"process.executable.name": "shop"}
    main = frame("main", 10, "main.go")
    caller = batch.location(app, 1, "go", [main])
    inlined = batch.location(app, 2, "go", [frame("withTax", 26, "/src/tax.go"), main._replace(line=11)])
    hostile = batch.location(batch.mapping(HOSTILE.replace("/", "")), 3, frames=[frame(HOSTILE, 1, HOSTILE)])
    unnamed = batch.location(batch.mapping("libssl.so", gnu="ab"), 0x4A5B)
    for stack in ([inlined], [inlined], [hostile, caller], [unnamed, caller]):
        batch.process(stack, process)
    return batch.bytes()


def at(page, fraction, depth):
    return {"x": page.locator("canvas").bounding_box()["width"] * fraction, "y": depth * ROW + ROW / 2}


def hover(page, fraction, depth):
    page.locator("canvas").hover(position=at(page, fraction, depth))
    return page.get_by_role("tooltip")


def search(page, query, as_pattern=False):
    page.get_by_label("Regular expression").set_checked(as_pattern)
    page.get_by_label("Search names").fill(query)
    return page.get_by_role("status")


def selected(page):
    return page.locator("#name, #facts div")


def table(page):
    return page.locator("tbody tr").evaluate_all(CELLS)


def colour(page, fraction, depth):
    read = "({x, y}) => [...document.querySelector('canvas').getContext('2d').getImageData(x, y - 8, 1, 1).data]"
    return page.evaluate(read, at(page, fraction, depth))


def test_hover_gives_file_and_line_and_marks_an_inlined_call(show):
    page = show(shop())
    assert sum(colour(page, 0.9, 3)[:3]) > sum(colour(page, 0.9, 2)[:3])  # paler than its caller
    lines = hover(page, 0.75, 3).locator("div")
    expect(lines).to_contain_text(["withTax", "(50.0%)", "/src/tax.go:26", "Inlined into main"])
    expect(hover(page, 0.5, 2)).to_contain_text("main.go:10, and 1 other line")
    expect(page.get_by_role("tooltip")).not_to_contain_text("Inlined")


def test_an_unnamed_frame_gives_its_reason(show):
    page = show(shop())
    expect(hover(page, 0.4, 3).locator("div")).to_contain_text(["[libssl.so]", "0x4a5b", "not_found. Upload it."])
    expect(page.locator("#summary")).to_contain_text("25.0% end in an unnamed frame")


def test_a_hostile_name_stays_text(show):
    page = show(shop(), typed(HOSTILE, HOSTILE, values=[1]))
    assert hover(page, 0.1, 3).locator("div").first.text_content() == HOSTILE
    page.get_by_label("Sample type").select_option(index=1)
    assert HOSTILE in page.locator("#summary").text_content()
    assert page.locator("img").count() == 0


def test_zoom_and_back(show):
    page = show(shop())
    page.locator("canvas").click(position=at(page, 0.75, 3))
    expect(hover(page, 0.05, 3)).to_contain_text("withTax")
    page.keyboard.press("Escape")
    expect(hover(page, 0.4, 3)).to_contain_text("libssl")


def test_search_marks_matches_and_counts_each_sample_once(show):
    page = show(shop())
    before = colour(page, 0.9, 3), colour(page, 0.4, 3)
    page.keyboard.press("/")
    page.keyboard.type("withtax")
    expect(page.get_by_role("status")).to_have_text("Matched: 50.0%")
    assert colour(page, 0.9, 3) != before[0] and colour(page, 0.4, 3) == before[1]
    for query, share in (
        ("main", "100.0%"),
        ("alert(", "25.0%"),
        ("[libssl.so]", "25.0%"),
        ("not_found", "25.0%"),
    ):
        page.get_by_label("Search names").fill(query)
        expect(page.get_by_role("status")).to_have_text(f"Matched: {share}")


def test_the_keyboard_follows_the_heaviest_calls(show):
    page = show(shop())
    page.locator("canvas").focus()
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowLeft"):
        page.keyboard.press(key)
    expect(selected(page).first).to_have_text("[libssl.so]")
    expect(page.locator("#view")).to_have_css("outline-style", "solid")
    for key in ("Enter", "ArrowUp", "ArrowDown"):  # inside a zoom, down leads back to what is shown
        page.keyboard.press(key)
    expect(selected(page).first).to_have_text("[libssl.so]")
    expect(hover(page, 0.9, 3)).to_contain_text("libssl")


def test_each_sample_type_has_its_own_graph(show):
    page = show(typed("off_cpu", "nanoseconds", values=[2_500_000]), typed("samples", values=[7]))
    expect(page.locator("#summary")).to_contain_text("7 samples")
    page.get_by_label("Sample type").select_option("off_cpu")
    expect(page.locator("#summary")).to_contain_text("2.5 ms")


def test_the_end_of_a_stack_of_10_000_frames_can_be_reached(show):
    page = show(typed("samples", frames=["leaf", *["again"] * 9_999], values=[1]))
    page.evaluate("new Promise(done => { view.addEventListener('scroll', done); view.scrollTop = 1e9; })")
    box = page.locator("canvas").bounding_box()
    page.mouse.move(box["x"] + 50, box["y"] + box["height"] - ROW / 2)
    expect(page.get_by_role("tooltip")).to_contain_text("leaf")


def test_no_samples(show):
    expect(show().locator("#summary")).to_have_text("There are no samples.")


def test_a_query_is_a_pattern_only_with_the_switch_and_a_zoom_gives_both_shares(show):
    page = show(build_of({"a;operator()": 1, "a;operator new": 3, "b;operator()": 2, "b;x9": 4}, 1))
    expect(search(page, "operator()")).to_have_text("Matched: 30.0%")
    page.get_by_label("Regular expression").check()
    expect(page.get_by_role("status")).to_have_text("Matched: 60.0%")
    expect(search(page, "[x][0-9]", as_pattern=True)).to_have_text("Matched: 40.0%")
    expect(search(page, "operator(", as_pattern=True)).to_contain_text("not a valid regular expression")
    search(page, "operator()")
    page.locator("canvas").click(position=at(page, 0.1, 2))
    expect(page.get_by_role("status")).to_have_text("Matched: 25.0% of what is shown, 30.0% of all")
    expect(search(page, "shop")).to_have_text("Matched: 100.0% of what is shown, 100.0% of all")


def test_the_page_stays_alive_under_a_pattern_that_never_ends(show):
    page = show(build_of({"a" * 100 + "!": 1, "std::vector::push": 3}, 1))
    page.clock.install()
    page.clock.pause_at("2100-01-01")
    expect(search(page, "(a+)+$", as_pattern=True)).to_have_text("Searching…")
    expect(hover(page, 0.9, 2)).to_contain_text("push")
    page.clock.fast_forward(10_000)
    expect(page.get_by_role("status")).to_contain_text("stopped after 10 seconds")
    expect(search(page, ".*std.*vector.*push.*", as_pattern=True)).to_have_text("Matched: 75.0%")


@pytest.mark.parametrize("by_key", [True, False])
def test_resetting_a_deep_zoom_shows_the_top_and_the_keys_go_on_working(show, by_key):
    page = show(build_of({"wide": 100_000, "deep;" * 200 + "leaf": 1}, 1))
    page.get_by_role("button", name="leaf").click()
    expect(page.locator("#facts")).to_contain_text("too narrow to see")
    page.get_by_role("button", name="leaf").click()
    page.locator("canvas").click(position=at(page, 0.5, 5))
    assert page.evaluate("view.scrollTop") > 100 * ROW
    page.keyboard.press("Escape") if by_key else page.get_by_role("button", name="Reset zoom").click()
    assert page.evaluate("view.scrollTop") == 0 and colour(page, 0.5, 2)[3] == 255
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    expect(selected(page).first).to_have_text("wide")


def test_the_tooltip_goes_when_it_may_no_longer_be_true(show):
    page = show(shop())
    for act in (lambda: page.keyboard.press("Tab"), lambda: page.mouse.wheel(0, 9), page.locator("h1").hover):
        hover(page, 0.3, 1)
        expect(hover(page, 0.9, 3)).to_be_visible()
        act()
        expect(page.get_by_role("tooltip")).to_be_hidden()


def test_the_selected_frame_is_shown_whole_and_can_be_copied(show):
    name = "std::map<" + "std::pair<int,  long>, " * 100 + ">::at"
    page = show(build_of({name: 1, f"{name};callee": 2, "x": 1}, 7))
    page.locator("canvas").click(position=at(page, 0.1, 2))
    lines = [name, "Total: 3 samples (75.0%). Own: 1 sample (25.0%).", "/v7/a.c:7", "In shop."]
    assert selected(page).all_text_contents() == lines
    page.context.grant_permissions(["clipboard-read"])
    for button, text in (("Copy name", name), ("Copy all", "\n".join(lines))):
        page.get_by_role("button", name=button).click()
        assert page.evaluate("navigator.clipboard.readText()") == text


def test_the_theme_follows_the_system_and_its_button(show):
    page = show(shop())
    light = colour(page, 0.9, 2)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 24, 30)")
    assert sum(colour(page, 0.9, 2)) < sum(light)
    page.get_by_role("button", name="Dark theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    assert colour(page, 0.9, 2) == light


def test_the_table_counts_recursion_once_and_is_linked_to_the_graph(show):
    page = show(build_of({"main;walk;walk": 2, "main;walk;visit": 5, "main;visit": 2, "main": 1}, 1))
    assert table(page) == [["visit", "70.0%", "70.0%"], ["walk", "20.0%", "70.0%"], ["main", "10.0%", "100.0%"]]
    page.get_by_role("button", name="Total").click()
    assert table(page)[0][0] == "main"
    page.get_by_role("button", name="visit").click()
    expect(selected(page)).to_contain_text(["visit", "Total: 7 samples"])
    expect(page.locator("#callers div")).to_have_text(["71.4% walk", "28.6% main"])
    page.locator("canvas").click(position=at(page, 0.5, 3))
    expect(page.locator("tr[aria-current=true]")).to_contain_text("walk")
    search(page, "vis")
    assert [name for name, *_ in table(page)] == ["visit"]


def test_a_comparison_lines_up_two_builds_and_shows_what_only_one_has(show):
    new = build_of({"main;added": 10, "main;parse": 60, "main;send": 30}, 2, "shop-2")
    old = build_of({"main;legacy": 10, "main;parse": 10, "main;send": 30}, 1, "shop-1")
    page = show(sampled_at(20, new), base=[sampled_at(20, old)])
    expect(page.locator("#summary")).to_have_text("New: 100 samples over 4 s. Base: 50 samples over 4 s.")
    expect(page.locator("#warnings")).to_be_hidden()
    assert [row[:2] for row in table(page)[:4]] == [
        ["parse", "+40.0%"],
        ["send", "\N{MINUS SIGN}30.0%"],
        ["legacy", "\N{MINUS SIGN}20.0%"],
        ["added", "+10.0%"],
    ]
    (red, _, blue, _), (gone_red, _, gone_blue, _) = colour(page, 0.3, 3), colour(page, 0.1, 3)
    assert red > blue and gone_red < gone_blue
    expect(hover(page, 0.1, 3).locator("div")).to_contain_text(
        ["legacy", "was 10 samples (20.0%)", "/v1/a.c", "Only in the base"]
    )
    expect(hover(page, 0.3, 3).locator("div").nth(3)).to_have_text("/v2/a.c:2")
    expect(search(page, "parse")).to_have_text("Matched: 60.0% (was 20.0%)")
    assert table(show(new, base=[old], normalize=False))[0] == ["parse", "+100.0%", "+100.0%"]


def test_no_match_is_told_from_a_tiny_one(show):
    page = show(build_of({"wide": 100_000, "tiny": 1}, 1))
    expect(search(page, "tiny")).to_have_text("Matched: <0.1%")
    page.locator("canvas").click(position=at(page, 0.5, 2))
    expect(page.get_by_role("status")).to_have_text("Matched: none of what is shown, <0.1% of all")
    expect(search(page, "wide|tiny")).to_have_text("No match.")


def owners(page):
    return page.locator("tbody small").all_text_contents()


def test_one_name_in_two_programs_is_two_functions_and_the_table_follows_the_zoom(show):
    new = build_of({"work": 30, "rest": 20}, 2, "api"), build_of({"work": 10, "idle": 40}, 2, "db")
    old = build_of({"work": 20, "rest": 20}, 1, "api"), build_of({"work": 40, "idle": 20}, 1, "db")
    page = show(*new, base=old)
    search(page, "work")
    assert [own for _, own, _ in table(page)] == ["\N{MINUS SIGN}30.0%", "+10.0%"] and owners(page) == ["db", "api"]
    page.locator("canvas").click(position=at(page, 0.1, 1))
    assert table(page) == [["work", "+10.0%", "+10.0%"]] and owners(page) == ["api"]
    page.get_by_role("button", name="work").click()
    expect(page.locator("#facts")).to_contain_text("In api.")
    expect(hover(page, 0.9, 1)).to_contain_text("api")


def test_functions_without_a_file_belong_to_their_process(show):
    batch = Builder()
    main = batch.location(0, 1, "cpython", [frame("<module>")])
    for process in ("a", "b", "b"):
        batch.process([main], {"process.executable.name": process})
    page = show(batch.bytes())
    assert [own for _, own, _ in table(page)] == ["66.7%", "33.3%"] and owners(page) == ["b", "a"]


def test_a_row_gives_the_measured_figures_of_the_whole_function(show):
    """Its widest box grew, while the function shrank."""
    new = build_of({"a;f": 60, "b;f": 4, "c": 136}, 2)
    old = build_of({"a;f": 25, "b;f": 24, "c": 51}, 1)
    page = show(sampled_at(100, new), base=[sampled_at(20, old)])
    page.get_by_role("button", name="f shop").click()
    expect(selected(page).nth(1)).to_have_text(
        "Total: 640 ms (32.0%), was 2.45 s (49.0%), change in share \N{MINUS SIGN}17.0%."
    )
    expect(page.locator("#callers div")).to_have_text(["93.8% (was 51.0%) a", "6.3% (was 49.0%) b"])


def test_the_hottest_line_is_that_of_own_time(show):
    batch = Builder()
    app = batch.mapping()
    calling, hot, cool = (batch.location(app, line, frames=[frame("work", line, "a.c")]) for line in (1, 2, 3))
    callee = batch.location(app, 9, frames=[frame("callee")])
    for stack in [[callee, calling]] * 5 + [[hot]] * 3 + [[cool]]:
        batch.process(stack)
    page = show(batch.bytes())
    page.get_by_role("button", name="work").click()
    expect(page.locator("#facts")).to_contain_text("Hottest line: a.c:2, with 75.0% of its own.")


def test_the_page_says_what_keeps_the_sides_from_lining_up(show):
    batch = Builder()
    app, process = batch.mapping("shop"), {"process.executable.name": "shop"}
    batch.process([batch.location(app, 1, frames=[frame("main")._replace(line=0)])], process)
    batch.process([batch.location(app, 2)], process)
    warnings = show(shop(), base=[batch.bytes()]).locator("#warnings div")
    expect(warnings).to_contain_text(["The base is largely unnamed: 50.0%", "inlined calls of shop"])


def test_a_long_name_and_a_short_window_leave_the_figures_and_the_graph_in_sight(show):
    page = show(build_of({"pair<int, long>, " * 500: 1}, 1))
    page.set_viewport_size({"width": 900, "height": 320})
    page.locator("tbody tr").click()
    expect(selected(page).nth(1)).to_be_in_viewport(ratio=1)
    expect(page.locator("tbody small")).to_be_in_viewport(ratio=0.9)
    assert page.locator("canvas").bounding_box()["height"] >= 6 * ROW
