"""The columns of a user's table, and refusals that name the row at fault."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.inputs.errors import InputError, refusal

LARGEST = 2**63 - 1
# 10.000 is ten in London, and ten thousand in Berlin. Arrow reads this pattern too, and knows no \u.
GROUPED = re.compile("[1-9]\\d{0,2}([.,' \u00a0\u202f]\\d{3})+")
MAX_CHARACTERS_SHOWN = 40


@dataclass(frozen=True)
class Sheet:
    path: Path
    cells: pd.DataFrame  # from a text file: stripped text, empty where missing. The index holds each row's number
    row_word: str  # what those numbers count: "line" or "row"

    def place(self, position: int) -> str:
        """Of the row at this position among the cells."""
        return f"{self.path}, {self.row_word} {self.cells.index[position]}"

    def refuse(self, position: int, cause: str) -> InputError:
        return refusal(self.place(position), cause)

    def whole_numbers(self, name: str, low: int = 0, high: int = LARGEST) -> NDArray[np.int64]:
        """A column's exact values. 12.0 and 1.2e1 are both 12."""
        column = self.cells[name]
        if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
            plain = (column.abs() < 2**62) & (column.round() == column)
        else:
            column = column.astype("string")
            plain = column.str.fullmatch(r"[0-9]{1,18}")
        is_plain = plain.to_numpy(dtype=bool, na_value=False)
        numbers = np.full(len(column), low, dtype=np.int64)
        numbers[is_plain] = column[is_plain].astype("int64[pyarrow]").to_numpy(dtype=np.int64)
        doubtful = np.flatnonzero(~is_plain | (numbers < low) | (numbers > high))
        for position, value in zip(doubtful, column.iloc[doubtful], strict=True):
            try:
                numbers[position] = whole_number("" if pd.isna(value) else str(value), low, high)
            except ValueError as fault:
                raise self.refuse(int(position), f"{name} {fault}") from None
        return numbers

    def numbers(self, name: str, low: float, high: float) -> list[float]:
        """A column of text as real numbers, with a decimal point or comma."""
        column = self.cells[name]
        numbers = pd.to_numeric(column.str.replace(",", "."), errors="coerce").astype(float).tolist()
        for position, (text, number) in enumerate(zip(column, numbers, strict=True)):
            if GROUPED.fullmatch(text):
                cause = f"{name} = {text} may have a thousands separator. Leave it out, or add a 0 to a fraction."
                raise self.refuse(position, cause)
            if not low <= number <= high:
                fault = f"= {text[:MAX_CHARACTERS_SHOWN]!r} is not legal" if text else "is missing"
                raise self.refuse(
                    position, f"{name} {fault}. It must be a number such as 2.5, from {low:g} to {high:g}."
                )
        return numbers

    def labels(self, name: str) -> tuple[NDArray[np.int64], list[str]]:
        """Each row's place among the column's distinct labels, and those in order of appearance."""
        codes, spellings = pd.factorize(self.cells[name], use_na_sentinel=False)
        merged, labels = pd.factorize(pd.Series([label(spelling) for spelling in spellings], dtype=object))
        codes = merged[codes].astype(np.int64)
        if "" in labels:
            raise self.refuse(int(np.argmax(codes == list(labels).index(""))), f"{name} is missing.")
        return codes, list(labels)


def label(value: object) -> str:
    """A name or a number in one spelling, so that `Users` is `users` and `3.0` is `3`."""
    spelled = "" if pd.isna(value) else str(value)
    text = unicodedata.normalize("NFKC", spelled).strip().rstrip(".").casefold()
    try:
        return str(whole_number(text, 0, LARGEST))
    except ValueError:
        return text


def whole_number(text: str, low: int, high: int) -> int:
    """Raises ValueError with the rest of a sentence that starts with the column's name."""
    shown, legal = text[:MAX_CHARACTERS_SHOWN], f"It must be a whole number from {low:,} to {high:,}."
    if not text:
        raise ValueError(f"is missing. {legal}")
    if GROUPED.fullmatch(text):
        raise ValueError(f"= {shown} is fractional or has a thousands separator. Write a whole number in digits alone.")
    try:
        number = Decimal(text)
    except InvalidOperation:
        number = Decimal("NaN")
    if not number.is_finite():
        raise ValueError(f"= {shown!r} is not a number. {legal}")
    if not low <= number <= high:
        raise ValueError(f"= {shown} is {'negative' if number < 0 else 'out of range'}. {legal}")
    if number != number.to_integral_value():
        raise ValueError(f"= {shown} is fractional. {legal}")
    return int(number)
