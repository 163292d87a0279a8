"""What only a real process shows: imports, signals and pipes."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

import explorer

ARCHSWEEP = [sys.executable, "-m", "explorer"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
SWEEP = """
workload = { name = "gemm", m = { min = 1, max = SIZE }, n = { min = 1, max = SIZE } }
space = { preset = "tpu-v4" }
"""
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and pipes")


def test_help_imports_no_heavy_library():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "explorer", "--help"], check=True, **PIPES)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pareto" in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "pandas", "matplotlib", "duckdb", "optuna"}


@pytest.mark.parametrize(
    "arguments",
    [
        *(["list", kind] for kind in ("presets", "workloads", "software", "sweeps", "metrics")),
        ["knobs", "tpu-v4"],
        ["knobs", "llama-3-8b", "--all"],
        ["query", str(Path(__file__).parents[1] / "runner/format-1/run"), "SELECT min(latency_s) FROM designs"],
    ],
    ids=lambda arguments: arguments[0] + arguments[1][-10:],
)
def test_listing_and_querying_do_not_load_torch(arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "explorer", *arguments], check=True, **PIPES)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout and "typer" in imported and "torch" not in imported


@posix_only
def test_ctrl_c_says_how_to_resume(tmp_path, monkeypatch):
    monkeypatch.delenv("ARCHSWEEP_PROGRESS", raising=False)
    (tmp_path / "long.toml").write_text(SWEEP.replace("SIZE", "20000"))
    # A shell's background jobs inherit an ignored SIGINT.
    listen = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([*ARCHSWEEP, "run", "long.toml", "--out", "my run"], cwd=tmp_path, **listen, **PIPES) as run:
        try:
            assert any("400,000,000 designs" in line for line in run.stderr)
            run.send_signal(signal.SIGINT)
            out, err = run.communicate(timeout=120)
        finally:
            run.kill()
    assert (run.returncode, out) == (130, "")
    assert "To resume: archsweep run long.toml --out 'my run'" in err
    assert "Traceback" not in err


@posix_only
@pytest.mark.parametrize("style", [["--csv"], []])
def test_a_closed_pipe_is_quiet(tmp_path, style):
    (tmp_path / "short.toml").write_text(SWEEP.replace("SIZE", "2"))
    folder = explorer.run(tmp_path / "short.toml", tmp_path / "run").path
    with subprocess.Popen([*ARCHSWEEP, "query", folder, *style], **PIPES) as query:
        query.stdout.close()
        assert query.stderr.read() == ""
    assert query.returncode == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_standard_output_is_named():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "explorer", "list", "metrics"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "Error: standard output cannot be written: No space left on device.\n")
