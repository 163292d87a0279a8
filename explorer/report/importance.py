"""Which knobs matter: the share of an objective's variance that each explains, and that no other knob does."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MAX_LEVELS, MIN_BANDS = 16, 4  # a knob with more values is cut into bands of equal count, as many as the rows can fill
DESIGNS_PER_BAND = 10  # for each knob
MIN_SPARE_DESIGNS = 20  # beyond one for each level of each knob, unless the rows are a whole grid


def main_effects(
    sample: pd.DataFrame, knobs: Mapping[str, Sequence[str]], objectives: Sequence[str]
) -> list[dict[str, Any]]:
    """For each preset: its designs, and a share by objective and knob. A share is None where no row supports one.

    A knob whose value another one decides is `tied` to that one, whose share is that of both.
    """
    effects = []
    for preset, rows in sample.groupby("preset"):
        if not (varied := [knob for knob in knobs[str(preset)] if rows[knob].nunique() > 1]):
            continue
        is_grid = len(rows) == math.prod(rows[knob].nunique(dropna=False) for knob in varied)
        is_grid = is_grid and not rows.duplicated(varied).any()
        bands = min(MAX_LEVELS, max(MIN_BANDS, len(rows) // (DESIGNS_PER_BAND * len(varied))))
        levels = pd.DataFrame({knob: _levels(rows[knob], MAX_LEVELS if is_grid else bands) for knob in varied})
        tied: dict[str, list[str]] = {}
        for knob in sorted(varied, key=lambda knob: -levels[knob].nunique()):
            leader = next((other for other in tied if levels.groupby(other)[knob].nunique().max() == 1), None)
            tied.setdefault(leader or knob, []).extend([knob] if leader else [])
        shares = {name: _shares(levels[list(tied)], rows[name], is_grid) for name in objectives}
        effects.append({"preset": preset, "designs": len(rows), "shares": shares, "tied": tied})
    return effects


def _shares(levels: pd.DataFrame, objective: pd.Series, is_grid: bool) -> dict[str, float | None]:
    """What a fit to all the knobs' levels loses without each one, less what chance alone would have given it.

    A limit or a search ties knobs together, and a knob that merely goes along with another must get no credit.
    """
    knobs, values = levels.columns.tolist(), objective.to_numpy(float, na_value=np.nan)
    known = np.isfinite(values)
    values, terms = values[known], [_contrasts(levels[knob].to_numpy()[known]) for knob in knobs]
    fitted, is_exact = 1 + sum(each.shape[1] for each in terms), is_grid and known.all()
    if len(np.unique(values)) < 2 or not (is_exact or len(values) - fitted >= max(MIN_SPARE_DESIGNS, fitted)):
        return dict.fromkeys(knobs)
    values = np.log(values) if (values > 0).all() else values  # as costs multiply
    table = np.column_stack([*terms, values - values.mean()])
    products, owners = table.T @ table, np.repeat(knobs, [each.shape[1] for each in terms])

    def explained(used: NDArray[np.intp]) -> tuple[float, int]:
        fit, _, rank, _ = np.linalg.lstsq(products[np.ix_(used, used)], products[used, -1], rcond=1e-9)
        return float(fit @ products[used, -1] / products[-1, -1]), int(rank)

    whole, rank = explained(np.arange(len(owners)))
    by_chance = 0.0 if is_exact else (1 - whole) / (len(values) - rank - 1)
    without = {knob: explained(np.flatnonzero(owners != knob)) for knob in knobs}
    return {
        knob: max(0.0, whole - rest - (rank - own) * by_chance) if own < rank else None
        for knob, (rest, own) in without.items()
    }


def _levels(values: pd.Series, bands: int) -> NDArray[np.intp]:
    """-1 for a null."""
    if values.nunique() > MAX_LEVELS and pd.api.types.is_numeric_dtype(values):
        values = pd.cut(values.rank(), bands, labels=False)
    return pd.factorize(values)[0]


def _contrasts(levels: NDArray[np.intp]) -> NDArray[np.float64]:
    """[designs, levels - 1]. A knob says nothing of a design in which it does not count: another knob decided that."""
    counts = (levels >= 0)[:, None]
    indicators = np.equal.outer(levels, np.unique(levels[levels >= 0])[1:])
    return np.where(counts, indicators - indicators.sum(axis=0) / max(counts.sum(), 1), 0.0)
