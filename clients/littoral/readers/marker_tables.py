"""Where a table of markers keeps its states and its genes. The cells decide; headings settle what they cannot."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate

import pandas as pd

from littoral.errors import BadInputError
from littoral.readers.files import check_limit, some
from littoral.readers.marker_columns import (
    GENES,
    SHORT_WORD,
    STATES,
    SYMBOL,
    WORD,
    Column,
    is_numbering,
    labels_among,
    likeness,
    split_genes,
)
from littoral.readers.options import MarkerTable
from littoral.readers.tables import NUMBER, Grid, column_key, header_row, numbers_of, padded, to_table

Pairs = list[tuple[str, list[str]]]

TOP_GENES, SIGNIFICANCE = 50, 0.05
LINEAGES = ("lineage", "parent")
JUDGED_COLUMNS = 100
MAYBE_GENES, LIKELY_GENES = 0.3, 0.5  # likeness
_EFFECT = r"(?:avg|summary)?\W?_?log2?\W?_?(?:fc|fold\W?_?changes?)|avg_diff"
_STATISTICS = {"effect": _EFFECT, "score": "scores", "adjusted": r"p_?vals?_adj|p\W?adj|fdr|adj\w*\Wp\Wval\w*"}
_SCANPY_KEYS = ("names", "logfoldchanges", "scores", "pvals_adj")
_STATE_WORDS = ("cell|state|population|lineage|subtype|class", "cluster|group|type|set|term|signature|path|label|annot")
_NO_STATE = "tissue|organ|species|cancer|disease|ontology|description|germlayer|genetype|markers?(re)?source"
_NEGATIVE_COLUMN = "^(neg|down|absent|exclu)|(neg(ative)?|down)$|genesymbolmore2"  # the last is ScType's
_NEGATIVE, _POSITIVE = r"[-−]|-1|down\w*|neg\w*|low|absent", r"\+|up\w*|pos\w*|high|present"


class MarkerReader:
    def __init__(self, asked: MarkerTable, genes: Iterable[str], source: object) -> None:
        self.asked, self.source, self.notes = asked, source, list[str]()
        self.measured = {column_key(gene) for gene in genes if not gene.isdigit()}
        self.is_catalogue = False  # whether the table says more of each marker than its state
        self.lineages = dict[str, str]()  # by state

    def refusal(self, problem: str) -> BadInputError:
        return BadInputError("BAD_MARKERS", f"{self.source} {problem}.")

    def likeness(self, cells: Iterable[str]) -> float:
        return likeness(cells, self.measured)

    def read(self, grid: Grid, state: str = "") -> Pairs:
        """Each state's cells. `state` names the genes of a table that names none, such as a state's own sheet."""
        check_limit("states or gene sets", max(map(len, grid), default=0), self.source)
        table = self._table(grid)
        columns = [
            Column(name, cells, self.measured) for name, cells in zip(table, table.T.to_numpy().tolist(), strict=True)
        ]
        is_told = self.asked.layout or self.asked.state_column
        if not is_told and (tests := _side_by_side(columns)):
            return [pair for name, own in tests.items() for pair in self._long(own, name)]
        is_indicator = len(table) and len(columns) > 1 and all(each.is_all("0|1|true|false") for each in columns[1:])
        if is_indicator and labels_among(columns[:3]) != columns[1:] and not self.asked.state_column:
            if is_told or self.asked.gene_column or self.asked.tissue:
                raise self.refusal(
                    "marks each state's genes with 1, so there is nothing to choose. Leave out --marker options"
                )
            marked = ((each.name, zip(columns[0].cells, each.cells, strict=True)) for each in columns[1:])
            return [(name, [gene for gene, mark in pairs if mark.lower() in ("1", "true")]) for name, pairs in marked]
        columns = self._without_asides(columns)
        layout = self._layout(columns[:JUDGED_COLUMNS], state)
        if layout != "long" and self.asked.tissue:
            raise self.refusal("has no column of tissues. Leave out --marker-tissue")
        if layout != "columns" and self._lacks_header(columns[:JUDGED_COLUMNS], layout):
            columns = [
                replace(each, name=f"column {at}", cells=[each.name, *each.cells]) for at, each in enumerate(columns, 1)
            ]
        if layout == "long":
            return self._long(columns[:JUDGED_COLUMNS], state)
        if layout == "rows":
            return [(name, genes) for name, *genes in zip(*(each.cells for each in columns), strict=True)]
        if numeric := [repr(each.name) for each in columns if each.is_numeric]:
            raise self.refusal(
                f"has numbers where genes were expected, under {some(numeric)}. Use one column of genes for each "
                "state, or name the columns with --marker-state-column and --marker-gene-column"
            )
        return [(each.name, each.cells) for each in columns]

    def _table(self, grid: Grid) -> pd.DataFrame:
        """Above the header there may be a row of groups, which has gaps or is less like genes than states are."""
        known = (*STATES, *GENES, *filter(None, (self.asked.state_column, self.asked.gene_column)))
        start, is_known = header_row(grid, known) if grid else (0, True)
        if is_known or len(grid) < start + 3:
            return to_table(grid, self.source, known)
        upper, lower, *body = padded(grid[start:][:50])
        genes_below = self.likeness(cell for row in body for cell in row[1:])
        if start and min(self.likeness(row[1:2]) for row in grid[: start + 1]) > MAYBE_GENES:
            start = 0  # no title, but a state with few genes
        elif self.likeness(row[0] for row in body) <= MAYBE_GENES:  # not a column for each state
            start += all(lower) and "" in upper[1:] and any(upper[upper.index("", 1) :])
        elif all(lower[1:]) and self.likeness(lower[:1]) < LIKELY_GENES:
            if len(set(upper[1:]) - {""}) < len(upper) - 1 or upper[0] == upper[-1]:
                start += self.likeness(lower[1:]) < genes_below - 0.15
            else:
                start += self.likeness(lower) <= WORD and genes_below > MAYBE_GENES
        if start + 2 < len(grid) and any(map(NUMBER.fullmatch, grid[start + 2][1:])):
            return to_table(grid[start:], self.source)  # columns of numbers show a second header, or units
        return to_table(grid, self.source, header=([start], start + 1))

    def _without_asides(self, columns: list[Column]) -> list[Column]:
        """Without remarks, ranks down the side, and the negative markers beside a column of states."""
        asked = list(filter(None, (self.asked.state_column, self.asked.gene_column)))
        kept = [
            each
            for each in columns
            if each.is_called(asked)
            or not (
                each.says("^(note|remark|comment)s?$")
                or (each.says("^(|rank|id|no|index)$") and is_numbering(each.cells))
            )
        ]
        if not labels_among(kept[:JUDGED_COLUMNS]):
            return kept
        return [each for each in kept if each.is_called(asked) or not (each.says(_NEGATIVE_COLUMN) and each.likeness)]

    def _layout(self, columns: list[Column], state: str) -> str:
        """Whether each state has one of the "columns" or "rows", or the table is "long", with a column of states."""
        if self.asked.layout not in (None, "columns", "rows"):
            raise BadInputError("BAD_OPTION", f"--marker-layout is {self.asked.layout!r}; it must be columns or rows.")
        if self.asked.layout and (self.asked.state_column or self.asked.gene_column):
            raise BadInputError(
                "BAD_OPTION",
                "--marker-layout is for a wide table, and the options for columns are for a long one. Give one.",
            )
        if self.asked.layout or self.asked.state_column or self.asked.gene_column:
            return self.asked.layout or "long"
        if not columns or not columns[0].cells:
            return "columns"
        (first, *others), names, labels = columns, [each.name for each in columns], labels_among(columns)
        names_genes = any(each.is_called(GENES) for each in columns)
        are_genes = len(others) > 1 and not any(each.is_numeric for each in others) and (not names_genes or "" in names)
        if labels == [first] and len(first.values) == len(first.cells) and are_genes:
            return "rows"
        if (labels and others) or (state and (not others or names_genes or _statistics(columns))):
            return "long"
        across = self.likeness(names[1:])
        if not all(first.cells):
            return "columns"
        if not first.name:
            return "rows" if first.likeness < LIKELY_GENES and is_numbering(names[1:]) else "columns"
        is_first_short = not names[-1] and across >= first.likeness
        if is_first_short or (first.likeness + 0.2 < across and first.likeness < LIKELY_GENES <= across):
            return "rows"
        if self.likeness(names) < 1 or any(each.name in each.values for each in columns):
            return "columns"
        raise self.refusal(
            f"has genes where states were expected ({some(names)}). If each state has a column under its name, pass "
            "--marker-layout columns; if a row, --marker-layout rows"
        )

    def _lacks_header(self, columns: list[Column], layout: str) -> bool:
        if self.asked.gene_column or not columns[0].name or any(each.is_called((*STATES, *GENES)) for each in columns):
            return False
        if layout == "rows" or len(columns) == 1:
            return self.likeness(each.name for each in columns[1:] or columns) >= MAYBE_GENES
        labels = labels_among(columns)
        heads_genes = self.likeness(each.name for each in columns if each not in labels) > SHORT_WORD
        return heads_genes or any(each.name in each.values for each in columns)

    def _long(self, columns: list[Column], state: str) -> Pairs:
        labels = labels_among(columns)
        named = self._named(columns, self.asked.state_column)
        genes = self._named(columns, self.asked.gene_column) or self._genes(
            [each for each in columns if each not in (*labels, named)]
        )
        states = named or self._states([each for each in labels if each is not genes], is_optional=bool(state))
        others = [each for each in columns if each not in (genes, states)]
        if states and not all(each.is_numeric for each in others):
            self.notes.append(f"States are from the column {states.name!r}, and genes from {genes.name!r}.")
            self.is_catalogue = True
        stated = states.cells if states else [state] * len(genes.cells)
        owners: Iterable[str] = accumulate(stated, lambda above, own: own or above)  # merged cells
        table = pd.DataFrame({"state": [re.sub(r"^(\d+)\.0$", r"\1", each) for each in owners], "gene": genes.cells})
        self._read_lineages(table["state"], others)
        table = table[(table["gene"] != "") & self._is_of_tissue(others)]
        order = table["state"].unique()
        for each in others:
            if each.is_called(("weight", "sign", "direction")) or each.is_all(f"{_NEGATIVE}|{_POSITIVE}"):
                signs = pd.Series(each.cells, dtype=object)[table.index]
                is_negative = signs.str.fullmatch(_NEGATIVE, case=False) | (numbers_of(signs) <= 0)
                self.notes += [f"{is_negative.sum()} negative markers were left out."] * bool(is_negative.any())
                table = table[~is_negative]
        kept = self._strongest(table, others).groupby("state", sort=False)["gene"].agg(list).to_dict()
        return [(name, kept.get(name, [])) for name in order]

    def _read_lineages(self, states: pd.Series, columns: list[Column]) -> None:
        if (column := next((each for each in columns if each.is_called(LINEAGES)), None)) is None:
            return
        for state, lineage in zip(states, column.cells, strict=True):
            if lineage and (earlier := self.lineages.setdefault(state, lineage)) != lineage:
                raise self.refusal(f"puts {state!r} in {earlier!r} and in {lineage!r}. Give each state one lineage")

    def _named(self, columns: list[Column], name: str | None) -> Column | None:
        found = next((each for each in columns if name and each.is_called([name])), None)
        if name and not found:
            raise self.refusal(f"has no column {name!r}. It has {some(each.name for each in columns)}")
        return found

    def _genes(self, columns: list[Column]) -> Column:
        columns = [each for each in columns if not each.is_numeric and (each.likeness or each.is_called(GENES))]
        if not columns:
            raise self.refusal("has no column whose cells are genes. Name it with --marker-gene-column")
        best = max(columns, key=lambda each: each.likeness)
        close = [each for each in columns if each.likeness >= 0.85 * best.likeness]
        for name in GENES:  # shapes alone do not outweigh a heading
            if named := [each for each in (close if best.likeness > SYMBOL else columns) if each.is_called([name])]:
                return named[0]
        for other in close:
            pairs = [
                pair
                for pair in zip(best.cells[:500], other.cells, strict=False)
                if all(pair) and "ENS" not in "".join(pair)
            ]
            if sum(bool({*split_genes(one)} & {*split_genes(two)}) for one, two in pairs) < 0.3 * len(pairs):
                raise self.refusal(
                    f"has different genes under {best.name!r} and {other.name!r}. Choose with --marker-gene-column, or "
                    "pass --marker-layout columns"
                )
        return next((each for each in close if each.says("symbol")), best)

    def _states(self, labels: list[Column], *, is_optional: bool) -> Column | None:
        """Of the columns that speak of cells, or else of groups, or else of anything: the one that refines the rest."""
        labels = [
            each
            for each in labels
            if not (each.says(_NO_STATE) or each.is_all(rf"\w+[:_]\d{{5,}}|{_NEGATIVE}|{_POSITIVE}"))
        ]
        labels = [each for each in labels if len(each.values) > 1] or ([] if is_optional else labels)
        for words in _STATE_WORDS if is_optional else (*_STATE_WORDS, ""):
            found = sorted(
                (each for each in labels if each.says(words)), key=lambda each: (each.is_numeric, -len(each.values))
            )
            if not all(words and _is_coarser(other, found[0]) for other in found[1:]):
                names = some(repr(each.name) for each in found)
                raise self.refusal(f"could have its states under {names}. Choose with --marker-state-column")
            if found:
                return found[0]
        if not is_optional:
            raise self.refusal("has no column that names states. Name it with --marker-state-column")
        return None

    def _is_of_tissue(self, columns: list[Column]) -> "pd.Series | bool":
        columns = [each for each in columns if each.says("tissue|organ(?!ism)") and not each.says("ontology")]
        tissues = sorted({tissue for each in columns for tissue in each.values})
        if not self.asked.tissue:
            if any(len(each.values) > 1 for each in columns):
                self.notes.append(f"Several tissues were pooled ({some(tissues)}). Choose one with --marker-tissue.")
            return True
        if (wanted := column_key(self.asked.tissue)) not in map(column_key, tissues):
            raise self.refusal(f"has no tissue {self.asked.tissue!r}. It has: {', '.join(tissues[:60]) or 'none'}")
        return pd.Series(
            [wanted in map(column_key, row) for row in zip(*(each.cells for each in columns), strict=True)]
        )

    def _strongest(self, table: pd.DataFrame, columns: list[Column]) -> pd.DataFrame:
        """Of a test's export, the significant genes with the largest fold changes, which are the most specific."""
        merits = pd.DataFrame(index=table.index)
        for role, column in _statistics(columns).items():
            cells = pd.Series(column.cells, dtype=object)[table.index]
            numbers = numbers_of(cells.str.lstrip("<"), any_comma=True)
            if len(unreadable := cells[numbers.isna() & (cells != "")]):
                raise self.refusal(f"has {unreadable.iloc[0]!r} as a {column.name}. Write a number")
            merits[role] = SIGNIFICANCE - numbers if role == "adjusted" else numbers
        if merits.empty:
            return table
        self.notes.append(
            f"Each state keeps the test's {TOP_GENES} most raised genes with an adjusted p under {SIGNIFICANCE}."
        )
        strength = merits.iloc[:, 0].fillna(0).where(~(merits <= 0).any(axis=1))
        return table[strength.groupby(table["state"]).rank(method="first", ascending=False) <= TOP_GENES]


def _is_coarser(other: Column, finest: Column) -> bool:
    is_nested = len(set(zip(finest.cells, other.cells, strict=True))) < 1.2 * len(set(finest.cells))
    return is_nested or other.is_numeric or len(finest.values) > 3 * len(other.values)


def _statistics(columns: list[Column]) -> dict[str, Column]:
    return {
        role: each
        for role, shape in _STATISTICS.items()
        for each in columns[::-1]
        if re.fullmatch(shape, each.name, re.I)
    }


def _scanpys_columns(columns: list[Column]) -> dict[str, list[Column]]:
    """scanpy's tutorial names each column STATE_KEY, with the key cut to its first letters. Rows are by rank."""
    tests: dict[str, dict[str, Column]] = defaultdict(dict)
    for each in sorted(columns, key=lambda each: each.says("adj$")):  # so that it replaces the plain p
        match = re.fullmatch(r"(.+?)[_. ]([a-z]+)([_. ]adj?)?", each.name, re.I)
        key = next((key for key in _SCANPY_KEYS if match and key.startswith(match[2].lower())), None)
        if match and key and each.is_numeric != (key == "names"):
            tests[match[1]][key] = replace(each, name=key)
    if not all(len(own) > 1 and "names" in own for own in tests.values()):
        return {}
    for own in tests.values():
        if set(own) == {"names", "pvals_adj"}:  # past the first that fails come the lowered genes, whose p is as small
            passes = numbers_of(pd.Series(own["pvals_adj"].cells), any_comma=True).lt(SIGNIFICANCE).cummin()
            own["scores"] = Column("scores", list(map(str, passes[::-1].cumsum()[::-1])), set())
    return {state: list(own.values()) for state, own in tests.items()}


def _side_by_side(columns: list[Column]) -> dict[str, list[Column]]:
    """Space Ranger, Loupe and scanpy also put each cluster's test in columns of its own."""
    if tests := _scanpys_columns(columns):
        return tests
    owners = [match[1] for each in columns if (match := re.fullmatch(rf"(.+?)[ _.:]+(?:{_EFFECT})", each.name, re.I))]
    if len(owners) < 2:
        return {}
    start = re.compile(f"({'|'.join(map(re.escape, sorted(owners, key=len, reverse=True)))})[ _.:]+(.+)")
    tests = defaultdict(list)
    for each in columns:
        owner, name = match.group(1, 2) if (match := start.match(each.name)) else ("", each.name)
        tests[owner].append(replace(each, name="fdr" if column_key(name) == "pvalue" else name))  # Loupe's is adjusted
    shared = tests.pop("", [])
    return {owner: [*shared, *own] for owner, own in tests.items()}
