import os
import re
import subprocess
import sys
from pathlib import Path

from explorer.reference import reference

DOCS = Path(__file__).parents[1] / "docs"


def test_the_reference_is_current():
    assert (DOCS / "reference.md").read_text() == reference(), "run: python -m explorer.reference > docs/reference.md"


def test_the_tutorial_runs_as_written(tmp_path):
    script = "".join(re.findall(r"^```sh\n(.*?)^```", (DOCS / "tutorial.md").read_text(), re.DOTALL | re.MULTILINE))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-eu", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Time by limiting unit" in done.stdout and "One step in each knob" in done.stdout
    assert all((tmp_path / name).stat().st_size for name in ("best.toml", "front.pdf", "results/mine/report.html"))
