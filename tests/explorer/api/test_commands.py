"""Every command prints what a Python call returns."""

import functools
import json
import pickle
from html import unescape

import pandas as pd
import pytest

import explorer
from explorer.cli.app import app
from explorer.cli.output import plain

SWEEP = {"workload": {"name": "gemm", "m": 64}, "space": {"preset": "tpu-v4", "hbm_channels": [16, 32, 64]}}
MEASURED = "preset,workload,m,metric,measured\n" + "".join(f"tpu-v4,gemm,{m},latency_s,{m}e-6\n" for m in (40, 50, 60))


def rows(frame):
    return frame.to_dict("records")


def as_path(path):
    return {"path": path}


# For each command, its lines: the call behind it, and the part of that call's result which --json prints.
COMMANDS = {
    "list presets": ("names", list),
    "knobs tpu-v4": ("knobs", list),
    "describe tpu-v4 mxu_size=64": ("describe", dict),
    "workload gemm m=7": ("describe_workload", dict),
    "evaluate tpu-v4 gemm m=7": ("evaluate", lambda frame: rows(frame)[0]),
    "evaluate tpu-v4 gemm --breakdown": ("breakdown", lambda table: table.details[0]),
    "solve tpu-v4 gemm --vary hbm_channels --until feasible": ("solve", dict),
    "run RUN --dry-run": ("forecast", dict),
    "run RUN": ("run", lambda run: run.summary()),
    "query RUN": ("Run.stream", None),
    "pareto RUN --within 5% --smallest cost_usd": ("Run.front", lambda front: front.rows.to_pylist()),
    "plot RUN --out front.svg": ("Run.plot", as_path),
    "report RUN --out front.html": ("Run.report", as_path),
    "explain tpu-v4 gemm": ("explain", lambda table: table.details[0]),
    "explain RUN 1": ("Run.explain", lambda table: table.details[0]),
    "compare tpu-v4 h100 gemm": ("compare", lambda table: table.details),
    "compare RUN 0 h100": ("Run.compare", lambda table: table.details),
    "compare RUN RUN": ("Run.compare", lambda table: table.details),
    "save RUN 1": ("Run.save", dict),
    "verify tpu-v4 gemm m=8 n=8 k=8": ("verify", dict),
    "verify RUN --limit 1": ("Run.verify", dict),
    "audit gemmini": ("audit", dict),
    "validate measured.csv": ("validate", dict),
    "calibrate measured.csv --out fit.toml --fit hbm_efficiency": ("calibrate", dict),
    "evidence measured.csv --out errors.toml": ("evidence", dict),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return explorer.run(SWEEP | {"name": "<b>&mine"}, tmp_path_factory.mktemp("commands") / "run")


def test_every_command_is_listed_here():
    assert {line.split()[0] for line in COMMANDS} == {x.name or x.callback.__name__ for x in app.registered_commands}


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_prints_what_its_call_returns(cli, run, monkeypatch, tmp_path, line):
    (tmp_path / "measured.csv").write_text(MEASURED)
    (name, printed), results = COMMANDS[line], []
    owner, name = (explorer.Run, name[4:]) if name.startswith("Run.") else (explorer, name)
    call = getattr(owner, name)

    @functools.wraps(call)
    def watched(*arguments, **keywords):
        results.append(call(*arguments, **keywords))
        return results[-1]

    monkeypatch.setattr(owner, name, watched)
    found = cli(*(run.path if word == "RUN" else word for word in line.split()), "--json").json()
    [result] = results
    assert found == json.loads(json.dumps(plain(printed(result) if printed else rows(run.designs()))))
    if hasattr(result, "_repr_html_"):
        assert "<table" in (html := result._repr_html_()) or "<p" in html
        assert "<b>" not in html


def test_a_users_text_stays_text_in_jupyter(run, tmp_path):
    assert "&lt;b&gt;&amp;mine: 3 designs" in run._repr_html_()
    (chip := tmp_path / "<img src=x>.toml").write_text('inherits = "tpu-v4"\nsummary = "<script>"')
    for result in (explorer.compare([chip, "h100"], "gemm"), explorer.knobs(chip), explorer.describe(str(chip))):
        html = result._repr_html_()
        assert "<img" not in html and "<script" not in html and chip.name in unescape(html)


def test_results_are_plain_values_that_can_be_kept():
    sheet, table = explorer.describe("tpu-v4"), explorer.breakdown("tpu-v4", "gemm")
    assert json.loads(json.dumps(sheet)) == sheet == pickle.loads(pickle.dumps(sheet))
    assert isinstance(table, pd.DataFrame) and type(table.head()) is type(table[["name"]]) is pd.DataFrame
    assert pickle.loads(pickle.dumps(table)).parts.equals(table.parts)


def test_an_option_of_a_call_is_no_knob_of_its_command(cli):
    refused = cli("explain", "tpu-v4", "gemm", "out=elsewhere.png")
    assert refused.status == 2 and "no knob 'out'" in refused.err
