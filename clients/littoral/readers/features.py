"""Which features are genes, and what each is called."""

import re
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from littoral.errors import BadInputError
from littoral.readers import matrices, values
from littoral.readers.files import some
from littoral.readers.tables import find_column
from littoral.store.dataset import Array, RowSlices, Sparse

if TYPE_CHECKING:
    from littoral.readers.assemble import Draft

GENES, CONTROLS = "Gene Expression", "control features"
STAIN = re.compile(r"dapi|hoechst|draq|dna[-_ ]?(?:1|\(?ir)", re.IGNORECASE)  # DNA2 alone is a gene
_CONTROL_TYPE = re.compile(r"control|blank|unassigned|negative", re.IGNORECASE)
# A prefix and then a mark or a digit, so that the gene NEGR1 stays.
CONTROL_NAME = (
    r"(NegPrb|Negative|SystemControl|FalseCode)[-_. ]?\d|(NegControl|Unassigned)(Probe|Codeword)[-_.]"
    r"|(Blank|antisense|Intergenic.Region)[-_.]\w|Blank\d"
)
NO_GENE = {
    CONTROLS: CONTROL_NAME,
    "features that are no gene": r"X?__(ambiguous|no.feature|too.low|not.aligned|alignment)|DeprecatedCodeword[-_]"
    r"|(total(_counts)?|nCount_\w+|nFeature_\w+)$",
}
_NO_MARKER = {
    "nuclear stain features": rf"{STAIN.pattern}|dna([\d_ -]|$)",
    "blank features": r"blank|empty|autofluo|af[\d_ -]*$|background|control[\d_ -]*$|a(488|555|647)",
    CONTROLS: r"(ms|mouse|rb|rabbit|rt|rat|goat|hamster)[ ._-]*igg|.*isotype|igg.*(control|ctrl)",
}
ENSEMBL = re.compile(r"ENS[A-Z]*G\d{11}(?:\.\d+)?")
_SYMBOLS = (
    *("feature_name", "gene_symbols", "gene_symbol", "symbol", "gene_name", "gene_names", "hgnc_symbol"),
    *("_index", "features", "gene", "genes", "name"),  # after Seurat
)
_IDS = ("gene_ids", "gene_id", "ensembl_id", "ensembl", "feature_id", "ensembl_gene_id", "ID")
KEPT_IN_MEMORY = 100_000_000


def features_of(var: pd.DataFrame) -> pd.DataFrame:
    """A table of features indexed by symbol, with `gene_id` and `kind` where it has them."""

    def texts(column: object) -> pd.Series:
        return pd.Series(var[column].to_numpy(object)).pipe(lambda cells: cells.astype(str).where(cells.notna(), ""))

    def are_ids(names: pd.Series) -> float:
        return float(names.iloc[:: 1 + len(names) // 500].str.fullmatch(rf"{ENSEMBL.pattern}|\d*").mean())

    symbols = index = pd.Series(var.index.astype(str))
    ids = None if (column := find_column(var.columns, _IDS)) is None else texts(column)
    if are_ids(index) > 0.5:
        ids = ids if index[0].isdigit() else index
        named = [column for name in _SYMBOLS if (column := find_column(var.columns, [name])) is not None]
        named += [name for name in var if re.search("symbol|name", str(name), re.IGNORECASE)]
        symbols = next((each for each in map(texts, named) if are_ids(each) < 0.9), index)
        symbols = symbols.where(~symbols.isin(["", "nan", "NA"]), index)
    features = pd.DataFrame({} if ids is None else {"gene_id": _without_versions(ids)}, _without_versions(symbols))
    column = find_column(var.columns, ["feature_types", "feature_type", "type"])
    if column is not None and ((kinds := texts(column)) == GENES).any():  # CELLxGENE keeps biotypes under that name
        features["kind"] = kinds.where(kinds != "", GENES).to_numpy()
    return features


def _without_versions(names: pd.Series) -> list[str]:
    return [name.partition(".")[0] if "." in name and ENSEMBL.fullmatch(name) else name for name in names.tolist()]


def split_features(draft: "Draft", rows: pd.DataFrame, are_counts: bool) -> tuple[RowSlices, pd.DataFrame, Array]:
    """Keeps the genes, and says where each feature went. The totals of controls and antibodies go to `rows`."""
    features, counts = draft.features, draft.counts
    names = pc.utf8_trim_whitespace(pa.array(features.index.astype(str).to_numpy(object), pa.string()))
    codes, stated = pd.factorize(features["kind"].astype(str)) if "kind" in features else ([0] * len(names), [GENES])
    kinds = np.array([each if each == GENES else _kind_of_feature(each) for each in stated], object)[codes]
    is_stated = kinds != GENES
    for kind, shape in (*NO_GENE.items(), *(() if are_counts else _NO_MARKER.items())):
        kinds[pc.match_substring_regex(names, f"(?i)^(?:{shape})").to_numpy(False) & ~is_stated] = kind
    is_gene = kinds == GENES
    if not is_gene.any():
        raise BadInputError("NO_GENES", f"{draft.source} holds no genes, only {some(dict.fromkeys(kinds))}.")
    draft.set_aside |= dict(Counter(kinds[~is_gene]).most_common())
    is_antibody = (kinds == "antibody capture features") | (kinds == "protein expression features")
    masks = {"control_counts": kinds == CONTROLS, "antibody_counts": is_antibody}
    if masks := {name: mask for name, mask in masks.items() if mask.any() and are_counts}:
        counts, totals = _totals(counts, np.column_stack(list(masks.values())).astype(np.float32))
        rows[list(masks)] = totals
    genes = features.set_axis(names.to_numpy(False))[is_gene].drop(columns="kind", errors="ignore")
    # Entrez ids are numbers too, but they do not repeat as counts do.
    if genes.index.duplicated().mean() > 0.25 and genes.index.str.fullmatch(r"[\d.]*").all():
        raise BadInputError(
            "NO_GENES",
            f"{draft.source} has blanks or counts where the genes' names belong. Save it with their names first.",
        )
    if rivals := _rivals(genes):
        counts = counts[:] if len(rows) <= matrices.BLOCK_ROWS else counts  # so that it is not read twice
        sample = matrices.keep_rows(counts, values.sample_rows(np.zeros(len(rows), int), matrices.BLOCK_ROWS))[:]
        genes = _by_counts(genes, rivals, np.asarray(sample.sum(axis=0)).ravel()[is_gene], draft.notes)
    if genes.index.has_duplicates:
        repeated = genes.index[genes.index.duplicated()].unique()
        draft.notes.append(f"Features that share a symbol were summed ({some(repeated)}).")
    targets = np.full(len(features), -1)
    targets[is_gene], genes = pd.factorize(genes.index)[0], genes[~genes.index.duplicated()]
    return matrices.move_columns(counts, targets, len(genes)), genes, targets


def _kind_of_feature(stated: str) -> str:
    return CONTROLS if _CONTROL_TYPE.search(stated) else f"{stated.lower()} features"


def _totals(counts: RowSlices, weights: Array) -> tuple[RowSlices, Array]:
    """Having read a matrix for its totals, keep it if it is small, so that it is not read twice."""
    if sparse.issparse(counts):
        return counts, counts @ weights
    kept: list[Sparse] = []
    totals, size = [], 0
    for block in matrices.blocks(counts):
        totals.append(block @ weights)
        size += block.nnz
        kept = [*kept, block] if size <= KEPT_IN_MEMORY else []
    return matrices.stack(kept) if kept else counts, np.concatenate(totals)


def _rivals(genes: pd.DataFrame) -> dict[str, list[int]]:
    """The features behind each symbol that several have: told apart by id, or by the suffix that scanpy or R adds."""
    symbols = genes.index
    if symbols.has_duplicates:
        shared = np.flatnonzero(symbols.duplicated(keep=False) & ("gene_id" in genes))
        return dict(pd.Series(shared).groupby(symbols[shared], sort=False).agg(list))
    suffixed = [name for name in symbols.tolist() if name.endswith(("-1", ".1")) and name[:-2] in symbols]
    return {name[:-2]: [symbols.get_loc(name[:-2]), symbols.get_loc(name)] for name in suffixed}


def _by_counts(genes: pd.DataFrame, rivals: dict[str, list[int]], totals: Array, notes: list[str]) -> pd.DataFrame:
    """The feature with the most counts gets the plain symbol. On a tie, the lowest id does."""
    names, ids, changed = genes.index.to_numpy(copy=True), np.asarray(genes.get("gene_id", genes.index), str), []
    for symbol, places in rivals.items():
        best = min(places, key=lambda at: (-totals[at], ids[at]))
        if genes.index.has_duplicates:
            names[places] = [symbol if ids[at] == ids[best] else f"{symbol} ({ids[at]})" for at in places]
            changed.append(symbol)
        elif totals[places[1]] > 10 * totals[places[0]] + 10:  # the suffix may also be part of another gene's name
            names[places] = [f"{symbol} ({ids[places[0]]})", symbol]
            changed.append(symbol)
    if changed:
        notes.append(f"Of features that share a symbol, the one with the most counts keeps it ({some(changed)}).")
    return genes.set_axis(names)
