"""A DuckDB connection that can read a run's parts, and can write no file."""

import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb
from fsspec import AbstractFileSystem

MEMORY_LIMIT = "1GB"  # past it, DuckDB spills to a private folder, which goes with the connection
POLL_S = 0.1
NO_WRITING = "A query can write nothing."


@contextmanager
def connected(parts: Sequence[Path]) -> Iterator[duckdb.DuckDBPyConnection]:
    """DuckDB may write to any path that it is allowed to read, so it is allowed none on the disk.

    It knows the parts only by their names in `_Parts`.
    """
    files = _Parts(parts)
    with tempfile.TemporaryDirectory() as spill:
        connection = duckdb.connect(config={"memory_limit": MEMORY_LIMIT, "temp_directory": spill})
        try:
            connection.register_filesystem(files)
            connection.execute("SET allowed_paths = ?", [list(files.paths)])
            with suppress(duckdb.InvalidInputException):  # in a Jupyter with no widgets, where it is off for good
                connection.execute("SET enable_progress_bar = false")
            connection.execute(
                "SET python_enable_replacements = false; "
                "SET autoinstall_known_extensions = false; SET enable_external_access = false; "
                "SET lock_configuration = true"
            )
            yield connection
        finally:
            _stop_and_close(connection)


def address_of(part: Path) -> str:
    return f"{_Parts.protocol}://{part.name}"


def _stop_and_close(connection: duckdb.DuckDBPyConnection) -> None:
    """Ctrl-C leaves a query running, and a connection refuses to close until that query has noticed its interrupt."""
    while True:
        connection.interrupt()
        try:
            return connection.close()
        except duckdb.ResourceInUseException:
            time.sleep(POLL_S)


class _Parts(AbstractFileSystem):  # type: ignore[misc]
    protocol = "run"
    cachable = False

    def __init__(self, parts: Sequence[Path]) -> None:
        super().__init__()
        self.paths = {address_of(part): part for part in parts}

    def info(self, path: str, **options: object) -> dict[str, Any]:
        return {"name": path, "size": self._on_disk(path).stat().st_size, "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self._on_disk(path).stat().st_mtime, UTC)

    def _open(self, path: str, mode: str = "rb", **options: object) -> "_SharedFile":
        if mode != "rb":
            raise PermissionError(NO_WRITING)
        return _SharedFile(self._on_disk(path))

    def _rm(self, path: str) -> None:
        raise PermissionError(NO_WRITING)

    def _on_disk(self, path: str) -> Path:
        if found := self.paths.get(self.unstrip_protocol(path)):
            return found
        raise FileNotFoundError(path)


class _SharedFile:
    """DuckDB's threads each seek and then read in one open file, so each has a position of its own."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb", buffering=0)
        self._positions: dict[int, int] = {}
        self._lock = threading.Lock()

    def seek(self, position: int) -> None:
        self._positions[threading.get_ident()] = position

    def tell(self) -> int:
        return self._positions.get(threading.get_ident(), 0)

    def read(self, size: int) -> bytes:
        with self._lock:
            self._file.seek(self.tell())
            content = self._file.read(size)
        self.seek(self.tell() + len(content))
        return content

    def close(self) -> None:
        self._file.close()
