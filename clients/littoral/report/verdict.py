"""The few sentences that open the report: what the tissue holds, and what not to trust."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from littoral.plots.drawing import percent
from littoral.report.audits import MOST_UNNAMED, UNNAMED, cell_shares, unnamed_share
from littoral.store.cautions import Caution, Rank, cautions_in
from littoral.store.view import View

LEADING, MOST_NAMED = 3, 12
KIND_ORDER = ("section", "state", "cell_type", "zone")


@dataclass(frozen=True)
class Finding:
    """The names that got one verdict for the same reasons."""

    heading: str
    rank: Rank
    kind: str
    verdict: str
    names: list[str]
    more: int
    reason: str


@dataclass(frozen=True)
class Verdict:
    summary: str
    findings: list[Finding]
    cautions: list[Caution]

    @property
    def on_the_whole(self) -> list[Finding]:
        """The first findings."""
        return [finding for finding in self.findings if finding.rank == Rank.WHOLE]

    @classmethod
    def of(cls, view: View | None, tables: Sequence[pd.DataFrame]) -> "Verdict":
        cautions = cautions_in(tables)
        groups: dict[Caution, list[str]] = {}
        for caution in sorted(cautions, key=_order):
            groups.setdefault(replace(caution, name=""), []).append(caution.name)
        findings = [_finding(caution, names) for caution, names in groups.items()]
        # Parts that pass their checks are no comfort where the whole fails.
        is_sound = all(caution.rank != Rank.WHOLE for caution in cautions)
        sentences = [_contents(view) if view else "", _tally(tables, cautions) * is_sound]
        return cls(" ".join(filter(None, sentences)), findings, cautions)


def in_a_sentence(caution: Caution) -> str:
    return f"{_heading(caution, bool(caution.name))}: {_listing(caution.reasons)}." if caution.reasons else ""


def _order(caution: Caution) -> tuple[int, bool, int, str]:
    """Gravest first. Within a rank, what concerns all of a kind comes before what concerns a few."""
    kind = KIND_ORDER.index(caution.kind) if caution.kind in KIND_ORDER else len(KIND_ORDER)
    return caution.rank, bool(caution.name), kind, caution.verdict


def _finding(caution: Caution, names: list[str]) -> Finding:
    names = [name for name in names if name]
    reason = ("in each case, " if len(names) > 1 else "") + _listing(caution.reasons)
    return Finding(
        _heading(caution, len(names)),
        caution.rank,
        caution.kind,
        caution.verdict,
        names[:MOST_NAMED],
        max(0, len(names) - MOST_NAMED),
        f"{reason[0].upper()}{reason[1:]}." if caution.reasons else "",
    )


def _heading(caution: Caution, count: int) -> str:
    """With no name, a caution is on every section, state or label, or else on one thing such as the fit."""
    return f"{caution.verdict.capitalize()} {_noun(caution.kind, count or 1 + (caution.kind in KIND_ORDER))}"


def _noun(kind: str, count: int) -> str:
    return kind.replace("_", " ") + "s" * (count != 1)


def _listing(parts: Sequence[str], last: str = ", and ") -> str:
    return last.join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _contents(view: View) -> str:
    shares = cell_shares(view)
    leading = shares[~shares.index.astype(str).isin(UNNAMED)].nlargest(LEADING)
    named, unnamed = (
        [f"{name} ({percent(share)})" for name, share in leading.items() if share > 0],
        unnamed_share(shares),
    )
    # A larger share is a finding of its own.
    return f"The commonest cells are {_listing(named, ' and ')}." * bool(named) + (
        f" Of all cells, {percent(unnamed)} match nothing that was looked for." * (0.05 <= unnamed <= MOST_UNNAMED)
    )


def _tally(tables: Sequence[pd.DataFrame], cautions: Sequence[Caution]) -> str:
    """Counts passes only among the names that were checked."""
    judged: dict[str, set[str]] = {}
    for table in tables:
        judged.setdefault(str(table.columns[0]), set()).update(filter(None, table.iloc[:, 0].dropna().astype(str)))
    parts = []
    for kind, names in judged.items():
        failed = {caution.name for caution in cautions if caution.kind == kind}
        passed = len(names - failed)
        # One section has no others to be compared with, and a table that lists only failures counts nothing.
        if passed and len(names) > 1 and "" not in failed:
            every = "both" if passed == 2 else f"all {passed}"
            parts.append(f"{every if passed == len(names) else f'{passed} of {len(names)}'} {_noun(kind, 2)}")
    return f"{_listing(parts, ' and ')} passed the checks.".capitalize() if parts else ""
