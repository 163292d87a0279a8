"""Searches as a user meets them: steered shares, the dashboard's file, and a study of one's own."""

import re
from pathlib import Path

import optuna
import pandas as pd
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

import explorer
from explorer.analysis.stored_designs import StoredDesigns
from explorer.plot import picture
from explorer.results.record import Record
from explorer.runner import runner

# The second space beats the first, and the third is small enough to be evaluated whole.
SWEEP = """\
name = "rivals"
objectives = ["min latency_s", "min area_mm2"]
constraints = ["chip_peak_power_w <= 250"]
workload = "gemm"
search = { method = "optuna", budget = 1202, shares = "steered" }
"""
AXES = "mxu_size = { min = 32, max = 256 }\nmxus_per_core = { min = 1, max = 6 }\ncmem_mib = { min = 0, max = 128 }"
for fixed in ("clock_ghz = 0.2\nprocess_nm = 12", "clock_ghz = 1.0"):
    SWEEP += f"[[space]]\npreset = 'tpu-v4'\n{fixed}\n{AXES}\n"
SWEEP += "[[space]]\npreset = 'h100'\nsms = [64, 128]\n"


def run_text(text, folder, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "DESIGNS_PER_PART", 500)
        patch.setattr(picture, "draw_front", lambda **shown: shown["out"].touch())
        (folder / "s.toml").write_text(text)
        return explorer.run(folder / "s.toml", folder / "out", **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_text(SWEEP, tmp_path_factory.mktemp("steered"))


def test_steered_shares_go_to_the_space_that_reaches_the_front(run):
    rows = run.designs()
    assert rows.design_id.tolist() == list(range(1202)) and (rows.preset == "h100").sum() == 2
    assert not rows.duplicated(["clock_ghz", "mxu_size", "mxus_per_core", "cmem_mib", "sms"]).any()
    assert (rows.clock_ghz[:258] == 0.2).sum() == 128  # the first fifth is shared equally
    assert (rows.clock_ghz[258:] == 1.0).mean() > 0.6
    progress = Record(run.path).search_progress().iloc[20]
    assert progress.front_designs == len(run.pareto(where=f"design_id < {progress.evaluations}"))


def test_each_stored_design_is_traced_to_its_own_space(run):
    stored = StoredDesigns(Record(run.path))
    for row in run.designs(["design_id", "preset", "clock_ghz"]).to_dict("records")[::7]:
        space = stored.space(row)
        assert (space.scenario.preset.name, space.fixed["clock_ghz"]) == (row["preset"], row["clock_ghz"])


def test_a_steered_run_resumes_from_its_folder_to_the_same_rows(run, tmp_path):
    def interrupt(done, total):
        if done > 600:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_text(SWEEP, tmp_path, progress=interrupt)
    resumed = explorer.run(tmp_path / "out")
    pd.testing.assert_frame_equal(resumed.designs(), run.designs())
    assert (resumed.path / "optuna.log").read_text().count("\n") == (run.path / "optuna.log").read_text().count("\n")


def test_constraints_are_stored_where_the_dashboard_reads_them(run):
    """optuna-dashboard 0.21 shows `trial.system_attrs["constraints"]`, a list, and nothing else."""
    storage = JournalStorage(JournalFileBackend(str(run.path / "optuna.log")))
    study, rows = optuna.load_study(study_name="rivals 2 tpu-v4", storage=storage), run.designs()
    trials = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    shown = [max(trial.system_attrs["constraints"]) <= 0 for trial in trials]
    assert shown == rows.meets_constraints[[trial.user_attrs["design_id"] for trial in trials]].tolist()
    assert set(shown) == {True, False}


def test_a_budget_that_covers_every_space_leaves_nothing_to_steer(tmp_path):
    assert len(run_text(SWEEP.replace(AXES, "mxu_size = [64, 128]"), tmp_path).designs()) == 6


@pytest.mark.parametrize(
    ("old", "new", "message"), [('"steered"', '"stered"', "Did you mean 'steered'"), ('"optuna"', '"random"', "only")]
)
def test_bad_shares_are_refused(tmp_path, old, new, message):
    with pytest.raises(explorer.InputError, match=rf"\[search\]: .*{message}"):
        run_text(SWEEP.replace(old, new), tmp_path)


def test_the_manuals_own_study_finds_a_front_within_its_constraint():
    page = (Path(__file__).parents[3] / "docs" / "python.md").read_text()
    [code] = re.findall(r"```python\n(.*?)```", page.partition("## A study of your own")[2], re.S)
    assert len([line for line in code.splitlines() if line]) <= 10
    exec(code, names := {})
    study = names["study"]
    best = explorer.evaluate("tpu-v4", "llama-3-8b", **pd.DataFrame([trial.params for trial in study.best_trials]))
    assert len(best) > 1 and best.latency_s.tolist() == pytest.approx([trial.values[0] for trial in study.best_trials])
    assert best.chip_peak_power_w.max() <= 250 and any(trial.constraints["power"] > 0 for trial in study.trials)
