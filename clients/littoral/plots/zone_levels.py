"""What a key says of each label in a level of zones: its kin in the other levels, and whether it is stable."""

from littoral.store.cautions import LEAST_STABILITY, Caution, Rank
from littoral.store.view import View

LEVELS = "zone_levels"
MOST_HELD = 4  # zones named as the parts of a union


def levels_of(view: View) -> list[str]:
    """Their columns, coarsest first."""
    named = view.table(LEVELS)["level"].unique() if LEVELS in view.table_names else ()
    return [name for name in named if name in view.column_names]


def kin_in(view: View, level: str) -> dict[str, str]:
    """The zones that each label joins, and the label that it was split from."""
    table = view.table(LEVELS).astype(object)
    splits = table[table["within"].notna() & (table["within"] != table["label"])]
    parents = dict(zip(splits["label"], splits["within"], strict=True))
    held: dict[str, list[str]] = {}
    for zone in view.column("zone").cat.categories if "zone" in view.column_names else ():
        label, seen = zone, {zone}
        # Merging zones can make a label its own ancestor.
        while (label := parents.get(label, label)) not in seen:
            seen.add(label)
            held.setdefault(label, []).append(zone)

    def described(label: str) -> str:
        zones = held.get(label, [])
        joined = " + ".join(zones) if len(zones) <= MOST_HELD else f"{' + '.join(zones[:2])} + {len(zones) - 2} more"
        return ", ".join(filter(None, [joined, f"in {parents[label]}" if label in parents else ""]))

    return {label: described(label) for label in table.loc[table["level"] == level, "label"]}


def unstable_in(view: View, level: str) -> dict[str, Caution]:
    table = view.table(LEVELS)
    if "stability" not in table:
        return {}
    labels = table.loc[(table["level"] == level) & (table["stability"] < LEAST_STABILITY), "label"]
    return {label: Caution("zone", label, "unstable", ("most fits drew it otherwise",), Rank.DOUBT) for label in labels}
