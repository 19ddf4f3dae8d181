"""Findings that a reader must know before trusting a map. They open the report, and stand under the maps they concern.

Any step adds some with a table that has the columns `verdict` and `reason`, and whose first column names the sections,
states or labels that were judged. That column is named after their kind: `section`, `state`, `cell_type`, `zone`, …
A row with no name there concerns all of that kind. As tables, cautions are renamed, superseded and exported like any.

    tables["fit_verdict"] = whole_caution("fit", "poor", "the states explain 12% of what varies between spots")
    tables["state_checks"] = caution_table("state", [("T cells", "doubtful", "it rests on one marker")], Rank.DOUBT)
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import repeat

import pandas as pd

from littoral.store.view import Step, View

PASSED = ("sound", "good", "ok", "stable", "resolved")
ABSENT = "absent"
# Where two checks disagree, the verdict that comes first here holds. Between any others, the graver rank does.
WORST_FIRST = ("poor", ABSENT, "unreliable")
RANK = "caution_rank"
FEWEST_MARKERS, LEAST_STABILITY = 3, 0.5
WIDE_INTERVAL = 0.6  # of a state's 90% interval, in the spots that hold the state


class Rank(IntEnum):
    """The order of the report's verdict."""

    WHOLE = 1  # the result as a whole may be wrong
    SERIOUS = 2  # what is named should not be used
    DOUBT = 3  # what is named needs checking
    MINOR = 4  # it changes how the result is read


# For a table that states no rank. Any other verdict is a doubt.
USUAL_RANKS = {"poor": Rank.SERIOUS, "unreliable": Rank.SERIOUS, ABSENT: Rank.MINOR}


@dataclass(frozen=True)
class Caution:
    kind: str
    name: str
    verdict: str
    reasons: tuple[str, ...]
    rank: Rank


def caution_table(kind: str, rows: Iterable[tuple[str, str, str]], rank: Rank | None = None) -> pd.DataFrame:
    """Each row is a name, a verdict of a word or two, and a reason that follows "because".

    Without a rank, each verdict has its usual one.
    """
    table = pd.DataFrame(list(rows), columns=[kind, "verdict", "reason"], dtype=object)
    return table if rank is None else table.assign(**{RANK: int(rank)})


def whole_caution(subject: str, verdict: str, reason: str, rank: Rank = Rank.WHOLE) -> pd.DataFrame:
    """On a result as a whole. It is headed by the verdict and the subject, as in "Poor fit"."""
    return caution_table(subject, [("", verdict, reason)], rank)


def caution_tables(steps: Iterable[Step]) -> list[pd.DataFrame]:
    return [
        step.stored.table(name)
        for step in steps
        for name in step.stored.table_names
        if {"verdict", "reason"} <= {column["name"] for column in step.stored.contents["tables"][name][1:]}
    ]


def audit_verdicts(view: View) -> list[pd.DataFrame]:
    """Verdicts from the tables of quality control and cell typing, which lack `verdict` and `reason` columns."""
    found = []
    if "section_quality" in view.table_names:
        sections = view.table("section_quality")[["section", "quality", "problems"]].fillna("")
        rows = (
            (name, verdict, problems and f"quality control found {problems}")
            for name, verdict, problems in sections.to_numpy()
        )
        found.append(caution_table("section", rows))
    if "cell_marker_audit" in view.table_names and "cell_type" in view.column_names:
        audit = view.table("cell_marker_audit").set_index("state")
        scant = audit[
            audit.index.isin(view.column("cell_type").unique())
            & (audit["matched"] < audit["supplied"].clip(upper=FEWEST_MARKERS))
        ]
        reasons = (f"the panel measures only {row.matched} of its {row.supplied} markers" for row in scant.itertuples())
        found.append(caution_table("cell_type", zip(scant.index, repeat("doubtful"), reasons)))
    if "unresolved_types" in view.table_names:
        types = view.table("unresolved_types")[["type", "reason"]].to_numpy()
        rows = ((name, "unresolved", f"{reason}, so no cell is called by it") for name, reason in types)
        found.append(caution_table("cell_type", rows))
    if "cluster_stability" in view.table_names:
        clusters = view.table("cluster_stability").query(f"stability < {LEAST_STABILITY}")["cell_type"]
        found.append(caution_table("cell_type", zip(clusters, repeat("unstable"), repeat("it shades into others"))))
    return found


def _gravity(caution: Caution) -> tuple[int, int]:
    return WORST_FIRST.index(caution.verdict) if caution.verdict in WORST_FIRST else len(WORST_FIRST), caution.rank


def cautions_in(tables: Iterable[pd.DataFrame]) -> list[Caution]:
    """One for each name that failed a check, with the reasons of every check that it failed."""
    found: dict[tuple[str, str], list[Caution]] = {}
    for table in tables:
        kind, failed = str(table.columns[0]), table[table["verdict"].notna() & ~table["verdict"].isin(PASSED)]
        texts = failed[[kind, "verdict", "reason"]].astype("string").fillna("").itertuples(index=False)
        for (name, verdict, reason), stated in zip(texts, failed.get(RANK, repeat(None)), strict=False):
            rank = USUAL_RANKS.get(verdict, Rank.DOUBT) if pd.isna(stated) else Rank(stated)
            reasons = tuple(filter(None, reason.split("; ")))
            found.setdefault((kind, name), []).append(Caution(kind, name, verdict, reasons, rank))
    return [_joined(cautions) for cautions in found.values()]


def _joined(cautions: list[Caution]) -> Caution:
    worst = min(cautions, key=_gravity)
    reasons = tuple(dict.fromkeys(reason for caution in cautions for reason in caution.reasons))
    # That a state is absent leaves nothing to distrust.
    rank = worst.rank if worst.verdict == ABSENT else min(caution.rank for caution in cautions)
    return replace(worst, reasons=reasons, rank=rank)
