import itertools
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import explorer
from explorer.catalog.columns import DECLARED
from explorer.inputs.errors import InputError
from explorer.plot.front import draw_front, front_figure
from explorer.results.bounds import bounds_of


def designs(latency_s, cost_usd, family="tpu", **columns):
    fixed = {"family": family, "preset": "tpu-v4", "meets_constraints": True}
    return pd.DataFrame({"latency_s": latency_s, "cost_usd": cost_usd} | fixed | columns)


FRONT = designs([0.01, 0.1, 1.0], [9000.0, 5000.0, 4000.0])
NOTHING = FRONT.head(0)


def picture(**changes):
    frames = {"cloud": FRONT, "front": FRONT, "real_chips": NOTHING}
    frames["units"] = {name: column.unit for name, column in DECLARED.items()}
    return frames | {"x": "latency_s", "y": "cost_usd", "group_by": [], "title": "a sweep"} | changes


def axes_of(**changes):
    return front_figure(**picture(**changes)).axes[0]


def svg_texts(tmp_path, **changes):
    draw_front(**picture(**changes), out=tmp_path / "front.svg")
    return {node.text for node in ElementTree.parse(tmp_path / "front.svg").iter("{http://www.w3.org/2000/svg}text")}


@pytest.mark.parametrize(("name", "magic"), [("a.png", b"\x89PNG"), ("a.svg", b"<?xml"), ("new/a.PDF", b"%PDF")])
def test_the_suffix_picks_the_format(tmp_path, name, magic):
    draw_front(**picture(), out=tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(magic)


@pytest.mark.parametrize("name", ["front.jpg", "front"])
def test_another_suffix_is_refused_and_nothing_is_written(tmp_path, name):
    with pytest.raises(InputError, match=r"\.png, \.svg or \.pdf"):
        draw_front(**picture(), out=tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_an_unwritable_place_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"front\.png: cannot be written"):
        draw_front(**picture(), out=tmp_path / "file" / "front.png")


def test_axes_carry_units_and_are_logarithmic_only_over_a_wide_range():
    axes = axes_of()
    assert (axes.get_xlabel(), axes.get_xscale()) == ("latency_s (s)", "log")
    assert (axes.get_ylabel(), axes.get_yscale()) == ("cost_usd (USD)", "linear")
    assert {"10 ms", "100 ms", "1 s"} <= {tick.get_text() for tick in axes.get_xticklabels()}


def test_a_column_with_a_zero_stays_linear_and_a_derived_one_has_no_unit():
    rows = FRONT.assign(margin=[0.0, 10.0, 1000.0])
    axes = axes_of(cloud=rows, front=rows, y="margin")
    assert (axes.get_ylabel(), axes.get_yscale()) == ("margin", "linear")


def test_a_column_of_words_becomes_categories():
    rows = FRONT.assign(dtype=pd.Categorical(["int8", "bf16", None]))
    axes = axes_of(cloud=rows, front=rows, x="dtype")
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["bf16", "int8"]


def test_the_staircase_never_claims_a_point_better_than_the_front():
    (line,) = axes_of().lines
    assert line.get_path().vertices.tolist() == [[0.01, 9000], [0.1, 9000], [0.1, 5000], [1, 5000], [1, 4000]]

    rows = FRONT.assign(tokens_per_s=[100.0, 10.0, 1.0])
    (line,) = axes_of(cloud=rows, front=rows, x="tokens_per_s").lines
    assert line.get_path().vertices.tolist() == [[1, 4000], [1, 5000], [10, 5000], [10, 9000], [100, 9000]]


@pytest.mark.parametrize("cost_usd", [[9000.0, 4000.0, 5000.0], [4000.0, 5000.0, 9000.0]])
def test_points_that_dominate_each_other_in_x_and_y_get_no_line(cost_usd):
    assert not axes_of(front=FRONT.assign(cost_usd=cost_usd)).lines


def test_each_family_has_its_own_line_colour_and_marker():
    front = pd.concat([FRONT.assign(family=family) for family in ("tsp", "tpu", "davinci")])
    axes = axes_of(front=front, group_by=["family"])
    keys = {key.get_label(): key for key in axes.get_legend().legend_handles}
    assert len({keys[family].get_marker() for family in front["family"]}) == 3
    assert {line.get_color() for line in axes.lines} == {keys[family].get_color() for family in front["family"]}
    assert len({line.get_color() for line in axes.lines}) == 3


def test_groups_are_named_in_numeric_order():
    front = pd.concat([FRONT.assign(batch=batch) for batch in (16, 8, 128)])
    axes = axes_of(front=front, group_by=["batch"])
    names = [text.get_text() for text in axes.get_legend().get_texts()]
    assert [name for name in names if "=" in name] == ["batch = 8", "batch = 16", "batch = 128"]
    assert len({line.get_color() for line in axes.lines}) == 3


@pytest.mark.parametrize("latency_s", [0.01, 0.1])
def test_names_of_crowded_chips_stay_apart_and_inside(latency_s):
    names = [f"ascend-910-{number}" for number in range(8)]
    axes = axes_of(real_chips=designs(np.full(8, latency_s), np.linspace(8000, 8050, 8), preset=names))
    boxes = {text.get_text(): Text.get_window_extent(text) for text in axes.texts if text.get_text()}
    assert sorted(boxes) == names
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes.values(), 2))
    assert all(axes.bbox.count_contains(box.corners()) == 4 for box in boxes.values())


def test_a_name_with_no_leader_is_nearest_its_own_chip():
    axes = axes_of(real_chips=designs([0.1, 0.1], [8800.0, 9000.0], preset=["lower\nchip", "upper\nchip"]))
    stars = axes.transData.transform([(0.1, 8800.0), (0.1, 9000.0)])
    led = {text.xy for text in axes.texts if text.arrow_patch}
    for own, name in enumerate(text for text in axes.texts if text.get_text()):
        box = Text.get_window_extent(name)
        distances = np.linalg.norm(np.clip(stars, box.min, box.max) - stars, axis=1)
        assert name.xy in led or 1.4 * distances[own] < distances[1 - own]


@pytest.mark.parametrize("told_by", ["group_by", "settings"])
def test_a_chip_marked_twice_says_what_differs(told_by):
    chips = FRONT.assign(preset=["tpu-v4", "tpu-v4", "tpu-v3"], batch=[1, 8, 1], dtype="int8")
    axes = axes_of(front=chips, real_chips=chips, **{told_by: ["batch", "dtype"]})
    assert {text.get_text() for text in axes.texts} >= {"tpu-v4\nbatch = 1", "tpu-v4\nbatch = 8", "tpu-v3"}


def test_users_text_is_never_read_as_tex_or_xml(tmp_path):
    title, note, chip = r"$\nonsense{ per $", "from $5 to $9 <b>", "_my$chip$"
    texts = svg_texts(tmp_path, title=title, note=note, real_chips=FRONT.head(1).assign(preset=chip))
    assert {title, note, chip} <= texts


def test_an_empty_front_still_shows_the_cloud_and_the_note(tmp_path):
    texts = svg_texts(tmp_path, cloud=FRONT.assign(meets_constraints=False), front=NOTHING, note="too hot")
    assert {"too hot", "breaks a constraint"} <= texts


def test_nothing_feasible_still_gives_a_picture(tmp_path):
    texts = svg_texts(tmp_path, cloud=NOTHING, front=NOTHING, real_chips=pd.DataFrame(), note="no die fits")
    assert {"no die fits", "No design to draw"} <= texts


def test_null_and_infinite_values_are_left_out():
    cloud = designs([0.01, np.nan, np.inf, 1.0], pd.array([9000, 1, 1, None], dtype="Int64"))
    (points,) = axes_of(cloud=cloud, front=NOTHING).collections
    assert points.get_offsets().tolist() == [[0.01, 9000]]


def test_a_third_objective_colours_the_front_from_dark_to_light():
    rows = FRONT.assign(power_w=[300.0, 100.0, 200.0])
    axes, bar = front_figure(**picture(cloud=NOTHING, front=rows, shade="power_w")).axes
    lightness = axes.collections[0].get_facecolors()[:, :3] @ [0.2, 0.7, 0.1]
    assert (bar.get_xlabel(), lightness.argsort().tolist()) == ("power_w (W)", [1, 2, 0])


def share_of_axes(axes, rows):
    corners = (axes.transData + axes.transAxes.inverted()).transform(rows[["latency_s", "cost_usd"]].to_numpy())
    assert ((corners > 0) & (corners < 1)).all()
    return np.ptp(corners, axis=0).min()


def test_the_front_fills_the_frame_and_a_distant_chip_is_named_below_it():
    cloud = designs([1e-6, 1e4], [1.0, 1e8], meets_constraints=False)
    chips = designs([2.0, 1e5], [9500.0, 5000.0], preset=["near", "far"])
    figure = front_figure(**picture(cloud=cloud, real_chips=chips))
    assert share_of_axes(figure.axes[0], FRONT) > 0.7
    assert [text.get_text() for text in figure.axes[0].texts] == ["near"] and "frame: far" in figure.get_supxlabel()
    assert share_of_axes(axes_of(cloud=cloud, frames_front=False), FRONT) < 0.1


def test_a_lone_design_has_a_frame_of_its_own_size():
    low, high = axes_of(cloud=FRONT.head(1), front=FRONT.head(1)).get_xlim()
    assert 0.008 < low < 0.01 < high < 0.012


def test_a_constraint_on_an_axis_is_a_line():
    texts = ["100 <= cost_usd <= 9.5 * 10 ** 3 and 2 > latency_s", "latency_s < 1 or cost_usd < 1", "latency_s < a / 0"]
    assert bounds_of(texts) == {"cost_usd": [100, 9500], "latency_s": [2]}
    axes = axes_of(bounds=bounds_of(texts))
    assert [line.get_xydata().tolist() for line in axes.lines[1:]] == [[[2, 0], [2, 1]], [[0, 9500], [1, 9500]]]


def test_a_tight_front_keeps_its_limits_in_view_and_a_far_limit_is_named():
    tight = designs([1.0, 1.01], [5010.0, 5000.0])
    figure = front_figure(**picture(cloud=tight, front=tight, bounds={"cost_usd": [9000], "latency_s": [2, 1e6]}))
    assert [line.get_xydata()[0].tolist() for line in figure.axes[0].lines[1:]] == [[2, 0], [0, 9000]]
    assert "Limits outside the frame: latency_s 1e+06" in figure.get_supxlabel()


def test_a_users_preset_is_no_real_chip_and_no_name_reaches_the_legend():
    names = [f"chips/a-long-name-for-the-chip-that-we-mean-to-build-{number}.toml" for number in range(8)]
    axes = axes_of(real_chips=designs(np.full(8, 1.0), np.linspace(8900, 9000, 8), preset=names))
    keys = [text.get_text() for text in axes.get_legend().get_texts()]
    assert "preset file" in keys and "real chip" not in keys
    legend = axes.get_legend().get_window_extent()
    assert not any(Text.get_window_extent(text).overlaps(legend) for text in axes.texts if text.get_text())


def test_a_runs_picture_takes_a_colour_limits_and_labels(cli, tmp_path):
    (tmp_path / "s.toml").write_text('workload = "gemm"\n[[space]]\npreset = "tpu-v4"\nmxu_size = [32, 64, 128]')
    run = explorer.run("s.toml", "out")
    own, fastest = (run.path / "pareto.png").read_bytes(), run.pareto().iloc[0]

    def texts(*options):
        assert cli("plot", "out", "--out", "a.svg", *options).status == 0
        return {node.text for node in ElementTree.parse("a.svg").iter("{http://www.w3.org/2000/svg}text")}

    assert {f"#{n}" for n in run.pareto().design_id} <= texts()
    assert {text for text in texts("--label", 1) if text.startswith("#")} == {"#1"}
    assert "bottleneck = mxu" in texts("--color", "bottleneck") and "mxu_size (cells)" in texts("--color", "MXU_size")
    assert {text for text in texts("--xlim", 0, 1.01 * fastest.latency_s) if text.startswith("#")} == {"#2"}
    assert any("not that of these axes" in text for text in texts("-x", "mxu_size"))
    frugal = {f"#{n}" for n in run.pareto(["min area_mm2", "max utilization"]).design_id}
    assert {text for text in texts("-x", "area_mm2", "-y", "utilization") if text.startswith("#")} == frugal
    assert len(frugal) < len(run.pareto())
    assert run.plot(color="superlanes").name == "pareto-latency_s-cost_usd-superlanes.png"
    assert run.plot(frame="all").exists() and (run.path / "pareto.png").read_bytes() == own
    for options in (["--xlim", 2, 1], ["--ylim", 1e9, 2e9], ["--label", 3], ["--color", "colour"]):
        assert cli("plot", "out", *options).status == 2


def test_systems_get_a_colour_each_and_their_other_groups_get_dashes():
    front = pd.concat(
        designs([1, 2], [2 * n, n], family, preset=preset, serving=serving)
        for n, ((family, preset), serving) in enumerate(
            itertools.product([("gpu", "h100"), ("gpu", "b200"), ("tpu", "tpu-v4")], ["continuous", "disaggregated"]), 1
        )
    )
    axes = axes_of(front=front, group_by=["preset", "serving"], real_chips=front.head(0))
    assert len({(line.get_color(), line.get_linestyle()) for line in axes.lines}) == 6
    assert len({line.get_color() for line in axes.lines}) == 3
    names = {text.get_text() for text in axes.get_legend().get_texts()}
    assert {"preset = b200", "serving = continuous"} <= names
