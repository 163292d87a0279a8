"""What there is to choose from."""

import shlex

from explorer.catalog.shipped import Entries, Listing
from explorer.catalog.units import cell
from explorer.views.page import Page


def names_page(entries: Entries) -> Page:
    page, headers = Page(), [name for name in entries[0] if name != "path"]
    page.table([{name: entry[name] or "" for name in headers} for entry in entries], is_prose=True)
    if "path" in entries[0]:
        page.say(f"\nTo write your own, copy one such as {entries[0]['path']}")
    return page


def knobs_page(owner: Listing, name: str, *, every: bool) -> Page:
    page, shown = Page(), [entry for entry in owner.knobs if every or entry["name"] in owner.usual]
    page.say(f"{owner.name}: {owner.summary}")
    starts = {e["name"]: f"{e['name']} = {cell(e['value'])} {e['unit']}".strip() for e in shown}
    width = max(map(len, starts.values()))
    for group in sorted({entry["group"] for entry in shown}, key=owner.groups.index):
        own = [entry for entry in shown if entry["group"] == group]
        page.say("\n" * every + group, style="bold")
        if every:
            rows = [
                {"knob": e["name"], "value": cell(e["value"]), "unit": e["unit"]}
                | {"meaning": f"{e['meaning']}\nTakes {e['legal']}."}
                for e in own
            ]
            page.table(rows, is_prose=True)
        else:
            openings = {starts[e["name"]].ljust(width): e["meaning"].split(". ")[0].rstrip(".") for e in own}
            page.pairs(openings, shortened=True)
    if not every:
        page.say(f"All {len(owner.knobs)} knobs, with their ranges: archsweep knobs {shlex.quote(name)} --all")
    return page
