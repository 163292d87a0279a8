"""Read-only SQL over a run's parts, as the table `designs`."""

import glob
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from explorer.errors import InputError, advice
from explorer.store import Store

MEMORY_LIMIT = "1GB"  # past it, DuckDB spills to the temporary folder
INTERRUPTED = "Query interrupted"  # DuckDB swallows Ctrl-C, and raises a bare RuntimeError with this text
MISTAKES = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException, duckdb.ConversionException)


def quoted(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


@contextmanager
def select(store: Store, sql: str) -> Iterator[duckdb.DuckDBPyRelation]:
    """The result of one SELECT. It is lazy, so errors met while reading it become refusals too."""
    columns = store.schema().names
    with tempfile.TemporaryDirectory() as spill:
        settings = {"memory_limit": MEMORY_LIMIT, "temp_directory": spill, "autoinstall_known_extensions": "false"}
        with duckdb.connect(config=dict(settings)) as connection:
            try:
                connection.execute("SET enable_progress_bar = false")
                pattern = glob.escape(str(store.path.resolve())) + "/designs/part-*.parquet"
                connection.read_parquet(pattern, hive_partitioning=False).create_view("designs")
                if [statement.type for statement in connection.extract_statements(sql)] != [
                    duckdb.StatementType.SELECT
                ]:
                    raise InputError("a query is one SELECT statement, such as: SELECT * FROM designs LIMIT 10")
                yield connection.sql(sql)
            except RuntimeError as error:
                if str(error) == INTERRUPTED:
                    raise KeyboardInterrupt from None
                raise
            except (duckdb.Error, OSError) as error:  # an Arrow reader gives DuckDB's errors as OSError
                if isinstance(error, duckdb.InterruptException) or "INTERRUPT Error" in str(error):
                    raise KeyboardInterrupt from None
                if not isinstance(error, MISTAKES):
                    for part in store.parts():
                        store.read_part(part)  # names it, if it is damaged
                if isinstance(error, OSError) and error.errno:
                    raise
                raise InputError(_explain(str(error), columns)) from None
            finally:
                connection.interrupt()  # or closing would wait for the threads of a query that Ctrl-C left


def _explain(message: str, columns: list[str]) -> str:
    if unknown := re.search(r'(?:Referenced column|does not have a column named) "([^"]+)"', message):
        hint = advice(unknown[1], columns, see="DESCRIBE designs. Text goes in 'single quotes'.")
        return f"there is no column {unknown[1]!r}. {hint}"
    if unknown := re.search(r"Table with name (\S+) does not exist", message):
        return f"there is no table {unknown[1]}. The one table is 'designs'."
    return "the query failed: " + message.split("\n\n")[0]
