"""A run's folder. Every file in it appears whole or not at all."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from archmodels.registry import KNOBS

from explorer.errors import InputError, refusal

FORMAT_VERSION = 1
DESIGNS_PER_PART = 65_536
MANIFEST = "manifest.json"
MANIFEST_KEYS = {"sweep", "designs", "designs_per_part", "models_hash", "workload_knobs", "real_chips", "complete"}
WAY_OUT = "Give another --out, or delete the folder to start again."


def _temporary(path: Path) -> Path:
    """Hidden, so that Parquet readers skip it."""
    return path.with_name(f".{path.name}.tmp")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write, which becomes `path` once the writing has succeeded."""
    temporary = _temporary(path)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_parquet(rows: pa.Table, path: Path) -> None:
    # Metrics rarely repeat, so trying a dictionary on them would only cost time.
    repeating = [field.name for field in rows.schema if field.name in KNOBS or field.type == pa.string()]
    with replacing(path) as temporary, temporary.open("wb") as file:
        pq.write_table(rows, file, use_dictionary=repeating)


@dataclass(frozen=True)
class Store:
    path: Path

    @property
    def front_path(self) -> Path:
        return self.path / "pareto.parquet"

    @property
    def picture_path(self) -> Path:
        return self.path / "pareto.png"

    def part_path(self, number: int) -> Path:
        return self.path / "designs" / f"part-{number:06d}.parquet"

    def parts(self) -> list[Path]:
        return sorted((self.path / "designs").glob("part-*.parquet"))

    def read_part(self, path: Path, columns: Sequence[str] | None = None) -> pa.Table:
        with self._opened(path) as file:
            return file.read(columns)

    def schema(self) -> pa.Schema:
        if not (parts := self.parts()):
            raise refusal(str(self.path), "the run has no designs yet. Run the same sweep again to resume it.")
        with self._opened(parts[0]) as file:
            return file.schema_arrow

    def rows(self, ids: Sequence[int], designs_per_part: int) -> pa.Table:
        """These designs, in this order, reading one part at a time."""
        found = [self.schema().empty_table()]
        for number, inside in groupby(sorted(ids), key=lambda design_id: design_id // designs_per_part):
            offsets = [design_id % designs_per_part for design_id in inside]
            found.append(self.read_part(self.part_path(number)).take(offsets))
        rows = pa.concat_tables(found)
        return rows.take(pc.index_in(pa.array(ids, pa.int64()), rows["design_id"].combine_chunks()))

    def read_manifest(self) -> dict[str, Any]:
        path = self.path / MANIFEST
        try:
            manifest = json.loads(path.read_text(encoding="utf-8"))
        except OSError as error:
            cause = f"cannot read its {MANIFEST} ({error.strerror})" if self.path.exists() else "it does not exist"
            runs = [str(found.parent) for near in (self.path, Path("results")) for found in near.glob(f"*/{MANIFEST}")]
            hint = f" Runs nearby: {', '.join(sorted(set(runs))[:10])}." if runs else ""
            raise InputError(f"{self.path} is not a run's folder: {cause}.{hint}") from None
        except ValueError as error:
            raise refusal(str(path), f"is not valid JSON: {error}. {WAY_OUT}") from None
        version = manifest.get("format_version") if isinstance(manifest, dict) else None
        if version not in (None, FORMAT_VERSION):
            raise refusal(str(path), f"has format {version}, but this archsweep reads {FORMAT_VERSION}. Upgrade it.")
        if version is None or not manifest.keys() >= MANIFEST_KEYS:
            raise refusal(str(path), f"is not an archsweep manifest. {WAY_OUT}")
        return dict(manifest)

    def write_manifest(self, manifest: Mapping[str, Any]) -> None:
        with replacing(self.path / MANIFEST) as temporary:
            temporary.write_text(json.dumps(manifest, indent=1, allow_nan=False) + "\n", encoding="utf-8")

    def claim(self, wanted: dict[str, Any]) -> dict[str, Any]:
        """Starts the run that `wanted` describes, or finds it already begun. Returns the manifest in force."""
        try:
            if (self.path / MANIFEST).exists():
                manifest = self.read_manifest()
                self._check_same_run(manifest, wanted)
            else:
                self.path.mkdir(parents=True, exist_ok=True)
                if set(self.path.iterdir()) - {_temporary(self.path / MANIFEST)}:
                    raise InputError(
                        f"{self.path} has other files in it, and is not a run. Give an empty or new --out."
                    )
                self.write_manifest(manifest := wanted)
            (self.path / "designs").mkdir(exist_ok=True)
        except OSError as error:
            raise refusal(str(self.path), f"cannot be a run's folder: {error.strerror}. Give another --out.") from None
        return manifest

    def _check_same_run(self, held: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
        # Compared as text, since the order of [columns] is part of the schema.
        changed = [key for key, new in wanted["sweep"].items() if json.dumps(new) != json.dumps(held["sweep"].get(key))]
        if changed:
            raise InputError(f"{self.path} holds a different sweep (it differs in {', '.join(changed)}). {WAY_OUT}")
        if held["models_hash"] != wanted["models_hash"]:
            raise InputError(f"{self.path} was evaluated with other models or presets than those installed. {WAY_OUT}")

    @contextmanager
    def _opened(self, path: Path) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(path) as file:
                yield file
        except (OSError, pa.ArrowInvalid) as error:
            raise refusal(str(path), f"cannot be read ({error}). Delete it and run the sweep again.") from None
