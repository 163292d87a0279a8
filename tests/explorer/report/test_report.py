import csv
import itertools
import json

import numpy as np
import pytest

from explorer.report import held
from explorer.report.page import write_report
from explorer.results.record import Record

NAME = "</script><script>window.ran = 1</script><b>$x & %{y}"
PRESET = "=1+<img src=x onerror=window.ran=1><b>chip.toml"
SWEEP = f"""
name = {json.dumps(NAME)}
constraints = ["chip_peak_power_w < 400"]
workload = "gemm"
search = {{ method = "random", budget = 120 }}
[[space]]
preset = {json.dumps(PRESET)}
mxu_size = {{ min = 32, max = 512, step = 32 }}
hbm_channels = {{ min = 8, max = 96, step = 8 }}
"""
ONE = '[[space]]\npreset = "tpu-v4"'
CROWDED = """
constraints = ["cost_usd < 5500"]
workload = [{ label = "a", name = "gemm", batch = [8, 9, 10, 11] }, { label = "b", name = "softmax", weight = 2 }]
[[space]]
preset = "tpu-v4"
mxu_size = [32, 64, 128]
mxus_per_core = [2, 4]
hbm_channels = [16, 32, 64]
sparse_tiles = [15, 16]
clock_ghz = [1.04, 1.05]
"""
GROUPED = """
group_by = ["preset", "batch"]
columns = { spare_mib = "cmem_mib - 32" }
workload = { name = "gemm", m = 512, batch = [1, 2, 4] }
[[space]]
preset = "tpu-v4"
mxu_size = [32, 64, 96, 128]
cmem_mib = [0, 32, 128]
hbm_channels = [16, 32, 64]
clock_ghz = [0.7, 0.9, 1.05]
[[space]]
preset = "tpu-v5p"
mxu_size = [64, 128]
hbm_channels = [32, 48]
clock_ghz = [1.0, 1.3, 1.6]
"""
MEMORIES = """
objectives = ["min latency_s", "min chips"]
workload = { name = "gemm", m = 1, n = 64, k = 64, batch = 8 }
[[space]]
preset = "tpu-v4"
chips = [1, 2, 3]
memory_kind = ["hbm", "lpddr5x"]
hbm_channels = [16, 32]
dram_bus_bits = 64
dram_gib = 8
tensor_parallel = [1, "auto"]
"""


@pytest.fixture(scope="module")
def run(run_of):
    return run_of(SWEEP, {PRESET: 'inherits = "tpu-v4"'})


@pytest.fixture(scope="module")
def crowded(run_of):
    """Designs and real chips that lie on top of one another."""
    return run_of(CROWDED)


@pytest.fixture(scope="module")
def grouped(run_of):
    """Of which the file's sample holds only a few, as in a large run."""
    run = run_of(GROUPED)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(held, "MAX_SAMPLED_DESIGNS", 40)
        write_report(Record(run.path), None, 600)
    return run


@pytest.fixture(scope="module")
def memories(run_of):
    return run_of(MEMORIES)


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    with download.value.path().open(newline="") as file:
        return list(csv.DictReader(file))


def ranges(page):
    return page.eval_on_selector("#pareto", "({ layout }) => [layout.xaxis.range, layout.yaxis.range]")


def ticks(page, axis):
    return page.locator(f"#pareto .{axis}tick text").all_text_contents()


def dimensions(page):
    found = page.eval_on_selector("#parallel", "chart => chart.data[0].dimensions")
    return {each["label"]: each for each in found}


def boxes(page, selector):
    return page.eval_on_selector_all(selector, "all => all.map((each) => each.getBoundingClientRect().toJSON())")


def marks(page, role):
    """The centre on the screen of each mark that is drawn, and the place of its design."""
    return page.evaluate(
        """(role) => [...document.querySelectorAll("#pareto .scatterlayer .trace")]
          .filter((trace) => trace.__data__[0].trace.meta === role)
          .flatMap((trace) => [...trace.querySelectorAll(".point")])
          .map((point) => [point.getScreenCTM().e, point.getScreenCTM().f, point.__data__.data])""",
        role,
    )


def any_overlap(found):
    return any(
        a["left"] < b["right"] and b["left"] < a["right"] and a["top"] < b["bottom"] and b["top"] < a["bottom"]
        for a, b in itertools.combinations(found, 2)
    )


def test_a_reader_explores_the_front_and_markup_stays_text(visit, run):
    page, front = visit(run, webgl=True), run.pareto()
    assert page.title() == page.inner_text("h1") == NAME
    assert page.locator("#pareto .annotation-text").text_content() == PRESET
    assert page.locator("#progress .point").count() == len(Record(run.path).search_progress()) > 1
    assert page.locator("#progress .modebar").count() == 0
    assert page.locator("#parallel .axis-title").all_text_contents()[-2:] == ["latency_s", "cost_usd"]
    assert "mxu_size" in page.inner_text("#importance")
    for reason, count in run.designs()["reason"].value_counts().items():
        assert f"\t{count}\t" in page.locator("#infeasible tr", has_text=reason).first.inner_text()

    page.select_option("#colour", "preset")
    page.select_option("#y", "energy_j")
    assert page.locator("#pareto .ytitle").text_content() == "energy_j (J)"
    assert page.inner_text("#pareto-title") == "Pareto front: min latency_s, min energy_j"
    page.select_option("#y", "cost_usd")
    assert (page.inner_text("#pareto-title"), page.inner_text("#chart-notes")) == (
        "Pareto front: min latency_s, min cost_usd",
        "",
    )
    marks = page.locator("#pareto .scatterlayer .trace").filter(has=page.locator(".point")).nth(-3).locator(".point")
    assert marks.count() == len(front)
    box, last = marks.last.bounding_box(), front.iloc[-1]
    centre = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.move(*centre)
    assert PRESET in page.wait_for_selector("#pareto .hovertext").text_content()
    page.mouse.click(*centre)
    page.wait_for_selector(f"#details h3:text-is('Design {last['design_id']}')")
    assert all(text in page.inner_text("#details") for text in ("Time by operator", "tile m=", "front_chance", PRESET))

    for _ in range(2):
        page.click("#front th:has-text('latency_s')")
    slowest_first = front.sort_values("latency_s", ascending=False)
    assert page.locator("#front td:first-child").all_inner_texts() == list(map(str, slowest_first["design_id"]))
    rows = downloaded(page)
    assert [float(row["cost_usd"]) for row in rows] == list(slowest_first["cost_usd"])
    assert {row["preset"] for row in rows} == {f"'{PRESET}"}
    assert page.evaluate("window.ran") is None and page.locator("b, img").count() == 0


def test_a_click_on_the_front_opens_the_front_and_a_star_its_chip(visit, crowded):
    page, ids = visit(crowded), crowded.pareto().design_id.tolist()
    solid, faint = np.array(marks(page, "front")), np.array(marks(page, "other"))
    assert len(solid) == len(ids) > 5
    assert np.linalg.norm(solid[:, None, :2] - faint[None, :, :2], axis=2).min() < 2  # some lie hidden under them
    stars = np.array(marks(page, "real"))
    for x, y, _ in solid[np.linalg.norm(solid[:, None, :2] + [2, -2] - stars[None, :, :2], axis=2).min(axis=1) > 6]:
        page.mouse.click(x + 2, y - 2)
        near = solid[np.linalg.norm(solid[:, :2] - [x + 2, y - 2], axis=1) < 5.5, 2]
        assert page.inner_text("#details h3") in [f"Design {ids[int(place)]}" for place in near]

    assert np.linalg.norm(solid[:, None, :2] - stars[None, :, :2], axis=2).min() < 4  # one lies under a star
    for (x, y, _), (right, down) in itertools.product(stars, [(0, 0), (2, 2), (-3, 0)]):
        page.click("#best button")
        page.mouse.click(x + right, y + down)
        assert "as built" in page.inner_text("#details h3")
    page.mouse.move(x, y)
    page.wait_for_selector("#pareto .hovertext:has-text('as built')", timeout=5000)
    names = page.locator("#pareto .annotation-text").all_text_contents()
    assert len(names) == 4 and not any_overlap(boxes(page, "#pareto .annotation-text, #pareto .legend"))
    page.locator("#pareto .annotation-text-g", has_text="tpu-v4 a_batch=9").click()
    assert page.inner_text("#details h3") == "tpu-v4, as built" and "a_batch=9" in page.inner_text("#details")
    assert page.locator("#pareto .shapelayer path, #pareto .layer-below .shape-group path").count() == 1


def test_the_page_says_what_its_figures_mean(visit, crowded):
    page = visit(crowded)
    notes, details = page.inner_text("#notes"), page.inner_text("#details")
    assert "extrapolated" in notes and "geometric means, with the weights 1 x a, 2 x b" in notes
    assert "cost_usd, area and the rest of the spec sheet are those of the largest system" in notes
    assert "need not add up" in page.inner_text("#importance")
    assert "mxu_size=" in details and "tensor_parallel=" not in details and "measurements of" in details


def test_the_table_works_from_the_keyboard(visit, crowded):
    page, ids = visit(crowded), crowded.pareto().design_id.tolist()
    page.focus("#front th:has-text('latency_s') button")
    for order in ("ascending", "descending"):
        page.keyboard.press("Enter")
        assert page.inner_text(f"#front th[aria-sort={order}] :focus") == "latency_s"
    page.focus("#front th:last-child button")
    for key in ("Tab", "Home", "ArrowDown", " "):
        page.keyboard.press(key)
    assert page.inner_text("#details h3") == f"Design {ids[-2]}"
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.id") == "parallel-preset"


def test_a_phone_shows_every_value_and_scrolls_over_the_charts(visit, crowded):
    page = visit(crowded, width=390, webgl=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert max(box["right"] for box in boxes(page, "#details td")) <= 390
    axes = sorted(box["left"] for box in boxes(page, "#parallel .y-axis .domain"))
    assert len(axes) > 6 and np.diff(axes).min() > 60
    touch = page.context.new_cdp_session(page)
    for chart in ("#pareto", "#parallel"):
        page.eval_on_selector(chart, "chart => chart.scrollIntoView({block: 'center'})")
        before, (box,) = page.evaluate("scrollY"), boxes(page, chart)
        points = [[{"x": 200, "y": box["top"] + 250 - up}] for up in range(0, 160, 20)]
        for kind, at in [("Start", points[0]), *(("Move", point) for point in points[1:]), ("End", [])]:
            touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": at})
        page.wait_for_function("before => scrollY > before + 50", arg=before, timeout=5000)


def test_on_a_phone_a_row_opens_at_its_head_and_names_stay_in_view(visit, grouped):
    page = visit(grouped, width=390)
    assert boxes(page, "#pareto .nsewdrag")[0]["bottom"] < 844
    page.locator("#front tbody tr").nth(3).locator("td").first.tap()
    assert 0 <= boxes(page, "#details h3")[0]["top"] < 100
    page.add_style_tag(content="#importance .share { min-width: 300px }")  # as with many objectives
    page.eval_on_selector_all(".sideways, .scroll", "all => all.forEach((each) => (each.scrollLeft = 200))")
    names = boxes(page, "#importance td:first-child, #front td:first-child")
    assert names and all(0 <= box["left"] < 30 for box in names)


def test_the_page_opens_on_its_answer(visit, grouped):
    page, front = visit(grouped), grouped.pareto()
    assert boxes(page, "#pareto")[0]["top"] < 200
    assert all(text in page.inner_text("#settings") for text in ("m\xa0=\xa0512", "batch\xa0=\xa01, 2, 4", "dtype"))
    assert page.locator("#best > p button").first.inner_text() == f"design {front.design_id[front.latency_s.idxmin()]}"
    page.locator("#best > p button").last.click()
    cheapest = front[front.cost_usd == front.cost_usd.min()].sort_values("latency_s").iloc[0]
    assert page.inner_text("#details h3") == f"Design {cheapest.design_id}"
    assert page.locator("#best tr").count() == 1 + 6


def test_the_marked_front_the_table_and_the_download_are_those_of_pareto(visit, grouped, cli):
    page, seen = visit(grouped), set()
    points = "({ data }) => data.filter((t) => t.meta === 'front').flatMap((t) => t.x.map((x, n) => [x, t.y[n]]))"
    for goals in (
        ("min energy_j", "min cost_usd"),
        ("max samples_per_s", "min power_w"),
        ("max spare_mib", "min area_mm2"),
    ):
        front = cli("pareto", grouped.path, "--objective", goals[0], "--objective", goals[1], "--json").json()
        ids, (x, y) = [row["design_id"] for row in front], (goal.split()[1] for goal in goals)
        page.select_option("#x", x)
        page.select_option("#y", y)
        assert page.inner_text("#pareto-title") == f"Pareto front: {', '.join(goals)}"
        assert sorted(page.eval_on_selector("#pareto", points)) == sorted([row[x], row[y]] for row in front)
        assert len(marks(page, "front")) == len(front)
        assert page.locator("#front td:first-child").all_inner_texts() == list(map(str, ids))
        saved = [(int(row["design_id"]), float(row[y])) for row in downloaded(page)]
        assert saved == [(row["design_id"], row[y]) for row in front]
        seen |= set(ids)
    assert seen - set(grouped.pareto().design_id)
    page.check("#own-front")
    assert page.locator("#front td:first-child").all_inner_texts() == list(map(str, grouped.pareto().design_id))


def test_each_groups_front_is_a_labelled_line_of_its_own(visit, grouped):
    page = visit(grouped)
    names = [f"{preset}, batch = {batch}" for preset in ("tpu-v4", "tpu-v5p") for batch in (1, 2, 4)]
    assert page.locator("#pareto .legendtext").all_text_contents() == [*names, "real chip"]
    lines = page.eval_on_selector_all("#pareto .scatterlayer .js-line", "all => all.map((each) => each.style.cssText)")
    assert len(lines) == len(set(lines)) == 6
    page.select_option("#colour", "bottleneck")
    page.wait_for_selector("#pareto .annotation-text")
    assert set(page.locator("#pareto .annotation-text").all_text_contents()) >= set(names)


def test_a_zoom_keeps_its_numbers_and_outlasts_a_change_of_colour(visit, grouped):
    page = visit(grouped)
    for axis in "xy":
        page.check(f"#log-{axis}")
    whole, (box,) = ranges(page), boxes(page, "#pareto .nsewdrag")
    for _ in range(4):
        before = ticks(page, "x")
        page.mouse.move(box["left"] + 0.75 * box["width"], box["top"] + 0.1 * box["height"])
        page.mouse.down()
        page.mouse.move(box["left"] + 0.9 * box["width"], box["top"] + 0.25 * box["height"], steps=2)
        page.mouse.up()
        page.wait_for_function(
            "before => String([...document.querySelectorAll('#pareto .xtick')].map((t) => t.textContent)) != before",
            arg=",".join(before),
            timeout=10_000,
        )
        page.wait_for_timeout(350)  # or the next drag begins a double click
        for axis in "xy":
            assert 3 <= len(ticks(page, axis)) == len(set(ticks(page, axis)))
        assert not any_overlap(boxes(page, "#pareto .xtick text"))
    zoomed = ranges(page)
    page.select_option("#colour", "mxu_size")
    page.wait_for_selector("#pareto .colorbar")
    assert np.allclose(ranges(page), zoomed, rtol=0, atol=1e-9) and len(ticks(page, "y")) >= 3
    page.mouse.dblclick(box["left"] + 30, box["top"] + 30, delay=30)
    page.wait_for_function(
        "low => document.getElementById('pareto').layout.xaxis.range[0] < low + 1e-9", arg=whole[0][0]
    )


def test_a_sort_starts_from_its_first_row(visit, grouped):
    page = visit(grouped)
    assert page.eval_on_selector(".scroll", "box => (box.scrollTop = 9999, box.scrollTop)") > 100
    page.click("#front th:has-text('cost_usd')")
    assert page.eval_on_selector(".scroll", "box => box.scrollTop") == 0


def test_designs_that_an_axis_cannot_show_are_counted(visit, grouped, memories):
    page = visit(grouped)
    page.select_option("#x", "cmem_mib")
    assert "no front of their own" in page.inner_text("#chart-notes") and "Not drawn" not in page.inner_text("#chart")
    page.check("#log-x")
    zeros = (grouped.pareto().cmem_mib == 0).sum()
    assert f"which a log axis cannot show, {zeros} of them on the front" in page.inner_text("#chart-notes")
    page = visit(memories)
    page.select_option("#x", "hbm_channels")
    nulls = memories.designs().query("feasible").hbm_channels.isna().sum()
    assert f"Not drawn: {nulls} designs with no hbm_channels" in page.inner_text("#chart-notes")


def test_nulls_and_whole_numbers_stand_where_their_ticks_say(visit, memories):
    page, designs = visit(memories), memories.designs().query("feasible")
    assert set(ticks(page, "y")) <= {"0", "1", "2", "3", "4"} and len(ticks(page, "y")) >= 2
    page.check("#parallel-others")
    channels, chips = (dimensions(page)[name] for name in ("hbm_channels", "chips"))
    for axis, column in ((channels, designs.hbm_channels), (chips, designs.chips)):
        read = [axis["ticktext"][axis["tickvals"].index(value)] for value in axis["values"]]
        assert sorted(read) == sorted("none" if np.isnan(value) else f"{value:.0f}" for value in column)


def test_time_by_operator_has_headings_and_names_what_limits_it(visit, memories):
    page = visit(memories)
    page.select_option("#y", "cost_usd")
    page.locator("#front tbody tr", has_text="lpddr5x").first.click()
    operators = page.locator("#details h4:text-is('Time by operator') + table")
    assert operators.locator("th").all_inner_texts() == ["operator", "limited by", "time", "share"]
    # So small a product waits on its launch for far longer than any unit works.
    assert operators.locator("tr").nth(1).locator("td").nth(1).inner_text().startswith("latency\nmxu busy ")
    parts = " ".join(page.locator("#details > table").all_inner_texts())
    assert "lpddr5x" in parts and "hbm" not in parts
    assert "Left out, since auto chose it in some designs: tensor_parallel" in page.inner_text("#importance")
    assert "tensor_parallel" not in " ".join(page.locator("#importance table").all_inner_texts())


def test_a_users_preset_is_no_real_chip(visit, run):
    page = visit(run)
    assert "real chip" not in page.inner_text("main").lower() and not marks(page, "real")
    [(x, y, _)] = marks(page, "own")
    page.mouse.click(x, y)
    assert page.inner_text("#details h3") == f"{PRESET}, as its file has it"


def test_knobs_get_no_share_from_rows_that_cannot_tell(visit, run_of):
    kept = visit(run_of(f'keep = "front"\n{GROUPED}'))
    assert 'keep = "front"' in kept.inner_text("#importance") and not kept.locator("#importance table").count()
    space = "electricity_usd_per_kwh = { min = 0.05, max = 0.3 }\nclock_ghz = { min = 0.5, max = 1.05 }"
    few = visit(run_of(f'workload = "gemm"\nsearch = {{ method = "random", budget = 15 }}\n{ONE}\n{space}'))
    assert "too few" in few.inner_text("#importance") and "%" not in few.inner_text("#importance")


def test_one_design_has_axes_of_its_own_size_and_no_rival(visit, run_of):
    run = run_of(f'workload = "gemm"\n{ONE}')
    page = visit(run)
    low, high = ranges(page)[0] / run.pareto().latency_s[0:1].values
    assert 0.8 < low < 1 < high < 1.2
    text = page.inner_text("body")
    assert "1 design: 1 feasible" in text and "feasible_chance" in text
    for untrue in ("front_chance", "Faint dots", "Each line", "to sort", "knobs matter", "ruled out", "1 designs"):
        assert untrue not in text


def test_an_empty_front_says_why_and_promises_nothing(visit, run_of):
    page = visit(run_of(f'workload = "llama-2-70b"\n{ONE}'))
    assert "The front is empty: the only design is infeasible" in page.inner_text("#notes")
    assert "memory_capacity" in page.inner_text("#infeasible")
    assert page.locator("h2:visible").all_inner_texts() == ["Warnings", "Why designs were ruled out"]
    page = visit(run_of(f'constraints = ["cost_usd < 1"]\nworkload = "gemm"\n{ONE}\nmxu_size = [64, 128]'))
    assert "none is on a front" in page.inner_text("#pareto-title") and len(marks(page, "other")) == 2
    assert "The limit of 1 USD on cost_usd lies far outside" in page.inner_text("#chart-notes")
    assert not any(page.is_visible(each) for each in ("#download", "#best", "#parallel"))
