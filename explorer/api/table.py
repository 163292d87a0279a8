"""The same, where the answer is a DataFrame. It is apart, so that listing names needs no pandas."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import pandas as pd

from explorer.views.page import Page


class Table(pd.DataFrame):
    """Whatever is made from it is a plain DataFrame, and shows as one."""

    _metadata: ClassVar[list[str]] = ["details", "page", "parts", "shows_page"]
    details: Any  # what `--json` prints
    page: Page
    parts: pd.DataFrame  # of its designs' breakdowns
    shows_page: bool = True

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Any]], columns: list[str] | None, details: Any, page: Page) -> "Table":
        table = cls(pd.DataFrame(list(rows), columns=columns))
        table.details, table.page = details, page
        return table

    def _repr_html_(self) -> str | None:
        return self.page.html() if self.shows_page else super()._repr_html_()  # type: ignore[misc]
