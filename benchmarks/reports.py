"""The report of every shipped sweep, through the command line on one core and with an empty compile cache."""

import os
import tempfile

from benchmarks.figures import bench
from benchmarks.runs import archsweep
from explorer.catalog.shipped import shipped_sweeps
from explorer.results.record import Record


def main() -> None:
    with bench(__doc__) as b:
        names = list(shipped_sweeps())[: b.sized(len(shipped_sweeps()))]
        for name in names:
            if not ((b.work / name / "manifest.json").exists() and Record(b.work / name).manifest["complete"]):
                archsweep(2, "run", name, "--out", b.work / name)
        for name in names:
            with tempfile.TemporaryDirectory() as cache:
                os.environ["XDG_CACHE_HOME"] = cache
                took = archsweep(1, "report", b.work / name)
            b.show(f"the report of {name}, s", took.seconds, most=30)
            b.show("  peak memory, GiB", took.peak_gib, most=1)
            b.show("  its file, MB", (b.work / name / "report.html").stat().st_size / 1e6, most=15)


if __name__ == "__main__":
    main()
