"""What calls return: a plain list or dict of what `--json` prints, which also holds the page that a command shows."""

from collections.abc import Iterable, Mapping
from typing import Any

from explorer.views.page import Page


class Facts(dict[str, Any]):
    def __init__(self, facts: Mapping[str, Any], page: Page) -> None:
        super().__init__(facts)
        self.page = page

    def _repr_html_(self) -> str:
        return self.page.html()


class Entries(list[dict[str, Any]]):
    def __init__(self, entries: Iterable[Mapping[str, Any]], page: Page) -> None:
        super().__init__(map(dict, entries))
        self.page = page

    def _repr_html_(self) -> str:
        return self.page.html()


def listed(given: Iterable[str]) -> list[str]:
    """A lone text may stand for a list of them."""
    return [given] if isinstance(given, str) else list(given)
