import os
import re
import subprocess
import sys
from pathlib import Path

from archmodels.presets import PRESETS
from archmodels.workloads.catalog import WORKLOADS
from explorer.catalog.knob_groups import listing_of
from explorer.catalog.shipped import INDEX, shipped_listing
from explorer.reference import reference
from explorer.reference.index import index

DOCS = Path(__file__).parents[1] / "docs"
MANUAL = [DOCS.parent / "README.md", *sorted(set(DOCS.rglob("*.md")) - {DOCS / "reference.md"})]


def test_the_reference_is_current():
    assert (DOCS / "reference.md").read_text() == reference(), "run: python -m explorer.reference"
    assert INDEX.read_text() == index(), "run: python -m explorer.reference"


def test_the_stored_index_gives_what_the_declarations_give():
    for owner in (*PRESETS.values(), *WORKLOADS.values()):
        assert shipped_listing(owner.name) == listing_of(owner)


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in MANUAL) < 38_000


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^a-z0-9_ -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in (*MANUAL, DOCS / "reference.md", DOCS.parent / "CHANGELOG.md"):
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def output_of(page, folder):
    script = "".join(re.findall(r"^```sh\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-eu", "-c", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-500:] + done.stderr
    return done.stdout


def test_the_tutorial_runs_as_written(tmp_path):
    out = output_of("tutorial.md", tmp_path)
    assert all(text in out for text in ("Time by limiting unit", "One step in each knob", "How far to trust it"))
    assert all((tmp_path / name).stat().st_size for name in ("best.toml", "front.pdf", "results/mine/report.html"))


def test_each_worked_question_gets_an_answer(tmp_path):
    out = output_of("questions.md", tmp_path)
    assert out.count(", 1 on the front") == 3 and "The least sparse_tiles within 5%" in out
    assert re.search(r"slice_sram_kib=\d+ is the least value", out)
