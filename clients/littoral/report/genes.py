"""Which genes the page can map: those asked for, those that lead the results' tables, and routine stains."""

from collections.abc import Collection, Sequence
from importlib.resources import files

import pandas as pd

from littoral.store.view import View

# A gene for each row costs time and room, so large data gets fewer genes.
MOST_GENES, FEWEST_GENES, MOST_VALUES = 400, 16, 12_000_000
MOST_SHOWN = 24
# The tables that rank genes for each state, type or area, and the column that names it. Earlier ones are preferred.
RANKINGS = {
    "driver_genes": "state",
    "cell_type_markers": "cell_type",
    "zone_genes": "zone",
    "hub_markers": "hub",
    "leading_genes": "region",
}
ROWS_OF_OTHER_TABLES = 60
ROUTINE_GENES_A_TURN = 16


def leading_genes(
    views: Sequence[View], absent: Collection[str], asked: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """The genes to hold, foremost first; and the few to show as small maps, each with what it marks."""
    genes = views[0].dataset.genes.index
    most = max(FEWEST_GENES, min(MOST_GENES, MOST_VALUES // len(views[0].ids)))
    owners = {name: view for view in views for name in view.table_names}
    rankings = [_ranked(owners[name].table(name), column, genes) for name, column in RANKINGS.items() if name in owners]
    if "subcluster_markers" in owners:  # sub-clusters are shown with the types that were not divided
        finer = _ranked(owners["subcluster_markers"].table("subcluster_markers"), "subcluster", genes)
        rankings[:1] = [pd.concat([*rankings[:1], finer], ignore_index=True)]
    rankings = [ranking for ranking in rankings if len(ranking)]
    # An absent state's leading gene is only noise.
    found = [kept for each in rankings if len(kept := each[~each["owner"].isin([*absent, "unknown"])])]
    shown = _foremost(found[0], min(MOST_SHOWN, most)) if found else {}
    named = [
        view.table(name)[column].head(ROWS_OF_OTHER_TABLES if name != "markers" else None)
        for name, view in owners.items()
        for column in {"gene", "ligand", "receptor"} & _columns(view, name)
        if name not in (*RANKINGS, "state_profiles", "source_profiles")
    ]
    # Take genes from the lists in turn.
    lists = [*rankings, *(pd.DataFrame({"gene": each, "turn": pd.RangeIndex(len(each)) / 10}) for each in named)]
    routine = matching(genes, _routine_genes())
    lists.insert(0, pd.DataFrame({"gene": routine, "turn": pd.RangeIndex(len(routine)) // ROUTINE_GENES_A_TURN}))
    in_turn = pd.concat(lists).sort_values("turn", kind="stable")["gene"]
    wanted = pd.Index([*asked, *shown, *in_turn, *(genes if len(genes) <= most else ())]).unique()
    return list(wanted[wanted.isin(genes)][: most + len(asked)]), dict.fromkeys(asked[:MOST_SHOWN], "") | shown


def matching(genes: pd.Index, names: Sequence[str]) -> list[str]:
    """The genes of these names, in another letter case if need be, as a mouse's are."""
    folded = dict(zip(genes.str.casefold(), genes, strict=True))
    return [gene for name in names if (gene := name if name in genes else folded.get(name.casefold()))]


def _routine_genes() -> list[str]:
    _, _, names = (files(__package__) / "routine_genes.txt").read_text().partition("\n")
    return names.split()


def _columns(view: View, table: str) -> set[str]:
    return {column["name"] for column in view.table_names[table].contents["tables"][table]}


def _ranked(table: pd.DataFrame, owner: str, genes: pd.Index) -> pd.DataFrame:
    if not {"gene", owner} <= set(table):
        return pd.DataFrame()
    table = table[table["gene"].isin(genes)]
    if "expression" in table:
        table = table[table["expression"] != "low"]
    ranked = pd.DataFrame({"gene": table["gene"].astype(object), "owner": table[owner].astype(str)})
    return ranked.assign(turn=ranked.groupby("owner", sort=False).cumcount())


def _foremost(ranking: pd.DataFrame, most: int) -> dict[str, str]:
    each = max(1, min(3, (most // 2) // ranking["owner"].nunique()))
    unique = ranking.sort_values("turn", kind="stable").drop_duplicates("gene")
    first = unique.groupby("owner", sort=False).head(each).head(most).sort_index()
    return dict(zip(first["gene"], first["owner"], strict=True))
