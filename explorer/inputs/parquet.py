"""A user's Parquet file, as the same columns that a table of text gives."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from explorer.inputs.delimited import column_names
from explorer.inputs.errors import refusal
from explorer.inputs.sheet import Sheet

SUFFIXES = (".parquet", ".pq")


def read_parquet(
    path: Path, aliases: Mapping[str, str], wanted: Callable[[dict[str, pa.Field], list[str], int], Sequence[str]]
) -> Sheet:
    """The columns that `wanted` picks, once it has seen the fields, all their names and the number of rows."""
    try:
        with pq.ParquetFile(path) as file:
            names = column_names(file.schema_arrow.names, aliases)
            fields = dict(zip(names, file.schema_arrow, strict=True))
            chosen = list(wanted(fields, names, file.metadata.num_rows))
            columns = file.read([fields[name].name for name in chosen]).rename_columns(chosen)
    except (OSError, pa.ArrowException) as error:
        raise refusal(str(path), f"cannot be read as Parquet: {error}") from None
    cells = columns.to_pandas(ignore_metadata=True)
    return Sheet(path, cells.set_axis(pd.RangeIndex(1, len(cells) + 1)), "row")
