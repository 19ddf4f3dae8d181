"""The little that a command ends with: one table of states, and its notes with the worst first."""

from collections.abc import Sequence

import pandas as pd

from littoral.errors import BadInputError
from littoral.report.audits import UNNAMED, audits, cell_shares
from littoral.report.quality import row_noun
from littoral.report.verdict import Verdict
from littoral.store.cautions import Rank, audit_verdicts, caution_tables, cautions_in
from littoral.store.view import Step, View

AUDITED = ("check_quality", "annotate", "deconvolve")  # some cautions are drawn from their figures


def summary(view: View) -> pd.DataFrame:
    """Each state's or cell type's share of the cells, its call, and the worst verdict of any check, with reasons."""
    if (shares := cell_shares(view)).empty:
        raise BadInputError("NO_STATES", "This result holds no states or cell types. Run deconvolve or annotate.")
    kind = "state" if "proportions" in view.matrix_names else "cell_type"
    table = pd.DataFrame({"share": shares.to_numpy(float)}, shares.index.astype(str).rename(kind))
    if kind == "cell_type":
        table["call"] = ["present" if share else "absent" for share in table["share"]]
    elif "states" in view.table_names:
        table["call"] = view.table("states").astype({"state": str}).set_index("state")["call"].astype(object)
    table = table.reindex(columns=["share", "call", "verdict", "reason"]).astype({"verdict": object, "reason": object})
    judged = [*caution_tables(view.steps), *audit_verdicts(view), *audits(view, row_noun(view))]
    judged = [each for each in judged if each.columns[0] == kind]
    for each in judged:
        table.loc[table.index.isin(each[kind]), "verdict"] = "sound"
    for caution in sorted(cautions_in(judged), key=lambda caution: bool(caution.name)):
        named = table.index == caution.name if caution.name else ~table.index.isin(UNNAMED)
        table.loc[named, ["verdict", "reason"]] = caution.verdict, "; ".join(caution.reasons)
    return table.sort_values("share", ascending=False, kind="stable").reset_index()


def worst_first(view: View, steps: Sequence[Step]) -> list[str]:
    """A note ranks as the gravest caution whose reason it gives, and otherwise just below a doubt.

    A doubt, or worse, that no note gives becomes one.
    """
    notes = list(dict.fromkeys(note for step in steps for note in step.stored.notes))
    tables = caution_tables(steps)
    if any(step.kind in AUDITED for step in steps):
        tables += [*audit_verdicts(view), *audits(view, row_noun(view))]
    ranks: dict[str, Rank] = {}
    untold = []
    final = {(caution.kind, caution.name): caution.verdict for caution in cautions_in(tables)}
    for table in tables:
        for caution in cautions_in([table]):
            giving = [note for note in notes if caution.name in note and any(map(note.count, caution.reasons))]
            giving = [note for note in giving if caution.verdict in note.lower()] or giving
            # A verdict that another check has overruled is old news.
            rank = caution.rank if caution.verdict == final[caution.kind, caution.name] else Rank.MINOR
            ranks |= {note: min(rank, ranks.get(note, rank)) for note in giving}
            if not giving and rank <= Rank.DOUBT:
                untold.append(table[table.iloc[:, 0].astype("string").fillna("") == caution.name])
    for finding in Verdict.of(None, untold).findings:
        names = ", ".join([*finding.names, *[f"{finding.more} more"] * bool(finding.more)])
        notes.append(note := f"{finding.heading}{': ' * bool(names)}{names}. {finding.reason}".strip())
        ranks[note] = finding.rank
    return sorted(notes, key=lambda note: ranks.get(note, Rank.DOUBT + 0.5))
