"""Why a run's front is empty: what bound the designs, and which came nearest."""

from archmodels.metrics import reason_of
from explorer.results.record import Record
from explorer.results.tally import shown


def why_empty(record: Record) -> str:
    """A few lines. The first stands alone; the others count each limit and constraint, and show the nearest miss."""
    tally = record.tally()
    if tally.nearest_miss is None:
        return (
            f"{tally.meeting_constraints:,} of {tally.designs:,} designs meet the sweep's constraints, "
            "but none of them passes the given condition with a value for every objective."
        )
    if tally.designs == 1:
        lack = "has no value for some objective" if tally.meeting_constraints else "breaks a constraint"
        lines = [f"The front is empty: the only design {lack if tally.feasible else 'is infeasible'}."]
    elif not tally.feasible:
        lines = [f"The front is empty: none of the {tally.designs:,} designs is feasible."]
    else:
        lack = "has a value for every objective" if tally.meeting_constraints else "meets every constraint"
        lines = [f"The front is empty: {tally.feasible:,} of {tally.designs:,} designs are feasible, but none {lack}."]
    lines += [f"  {count:,} feasible designs {failure}" for failure, count in tally.failures.most_common()]
    for word, count in tally.infeasible.most_common():
        lines.append(f"  {count:,} {'is' if count == 1 else 'are'} infeasible by {word}: {reason_of(word).meaning}")
    if not tally.feasible and tally.infeasible.most_common(1)[0][0] == "memory_capacity":
        lines.append('To hold the model, try chips = "auto" in each [[space]], or a narrower weight_dtype.')
    _, design_id, row, causes = tally.nearest_miss
    knobs = "".join(f" {name}={shown(row[name])}" for name in record.varied if name in row)
    lines.append(f"Nearest miss: design {design_id}, {row['preset']}{knobs}")
    if not row["feasible"]:
        causes = [*causes, "That is the first limit that it breaks, and there may be others."]
    return "\n".join([*lines, *(f"  {cause}" for cause in causes)])
