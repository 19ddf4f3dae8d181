"""Put genes in genomic order, and average them over running windows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from littoral_models.errors import InputError
from littoral_models.genes.matching import GeneIndex
from littoral_models.numerics.arrays import Array, Sparse

WINDOW = 101
STEP = 10
CLIP = 3.0
FEWEST_ON_CHROMOSOME = 20
FEWEST_GENES = 500
# These lie in clusters that immune cells switch on together, which would read as a gain or a loss.
CLUSTERED = r"HLA[-._]|H2[-._]|IG[HKL][VDJC]|IGH[ADEGM]\d?[A-C]?$|TR[ABGD][VDJC]\d|TR[AD]C$"
# Of human chromosomes 1 to 22, in megabases. The gap around each is wider than the assemblies differ.
CENTROMERES = (123, 94, 91, 50, 49, 60, 60, 45, 43, 40, 53, 36, 18, 17, 19, 37, 25, 18, 26, 28, 12, 15)
# Landmarks: genes that cancers often gain or lose.
CANCER_GENES = (
    "MDM4", "MYCN", "VHL", "PIK3CA", "PDGFRA", "TERT", "APC", "EGFR", "MET", "FGFR1", "MYC", "CDKN2A", "PTEN", "CCND1",
    "KRAS", "MDM2", "RB1", "CDH1", "TP53", "ERBB2", "SMAD4", "CCNE1", "ZNF217",
)  # fmt: skip


@dataclass(frozen=True)
class Genome:
    genes: Array  # columns of the counts, in genomic order
    weights: Sparse  # those genes × windows
    windows: pd.DataFrame  # chromosome, start, end, arm, cancer_genes
    coverage: pd.DataFrame  # by chromosome
    unplaced: pd.DataFrame  # gene, reason
    chromosomes: Array  # each of those genes' position in `chromosome_names`
    starts: Array
    arms: Array  # such as 17q; the chromosome's number in a species whose arms are not known
    landmarks: pd.DataFrame  # gene, and the nearest `place` among `genes`

    @property
    def chromosome_names(self) -> list[str]:
        return list(self.windows["chromosome"].unique())

    def span(self, first: int, last: int) -> tuple[str, int, int, int, str, str]:
        """The chromosome, start, end, number, arms and cancer genes of a run of genes; `last` is exclusive."""
        chromosome, arms = self.chromosome_names[self.chromosomes[first]], dict.fromkeys(self.arms[first:last])
        landmarks = self.landmarks["gene"][self.landmarks["place"].between(first, last - 1)]
        return chromosome, self.starts[first], self.starts[last - 1], last - first, " ".join(arms), " ".join(landmarks)

    def means(self, values: Array, weights: Array) -> Array:
        """The weighted mean of the genes' values in each window."""
        return np.asarray((values * weights) @ self.weights / (weights @ self.weights))

    def smooth(self, logged: Sparse, reference: Array) -> Array:
        """Rows × windows: expression less the reference's, clipped, averaged, and centred on the row's median."""
        absent = np.clip(-reference, -CLIP, CLIP).astype(np.float32)
        present = np.clip(logged.data - reference[logged.indices], -CLIP, CLIP) - absent[logged.indices]
        changes = sparse.csr_matrix((present.astype(np.float32), logged.indices, logged.indptr), logged.shape)
        smoothed = (changes @ self.weights).toarray() + absent @ self.weights
        return np.asarray(smoothed - np.median(smoothed, axis=1, keepdims=True))

    def profiles(self, logged: Sparse, reference: Array) -> Array:
        """`smooth`, free of depth: a shallow row has lower log values throughout, so busy regions would look lost."""
        level = np.asarray(logged.sum(axis=1)) / max(reference.sum(), 1e-9)
        corrected = self.smooth(logged, reference) - (level - 1) * (reference @ self.weights)
        return np.asarray(corrected - np.median(corrected, axis=1, keepdims=True))


def locate(index: GeneIndex, positions: pd.DataFrame) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Each measured gene's `chromosome` and `start` on an autosome, or the `reason` that it has none; and notes."""
    if missing := {"gene", "chromosome", "start"} - set(positions.columns):
        raise InputError("MISSING_COLUMN", f"The gene positions have no column {', '.join(sorted(missing))}. Add it.")
    positions = positions.dropna(subset=["gene", "chromosome", "start"])
    names = positions["gene"].astype(str).drop_duplicates()
    species = GeneIndex(names).species
    if species and index.species and species != index.species:
        raise InputError(
            "WRONG_SPECIES",
            f"The gene positions are {species} and the data are {index.species}. Orthologues lie on other "
            f"chromosomes, so supply the positions of {index.species} genes.",
        )
    matches = index.match(names, same_name_across_species=True)
    chromosome = (
        positions["chromosome"].astype(str).str.strip().str.replace(r"(?i)^chr(?=\w{1,2}$)|\.0$", "", regex=True)
    )
    start = positions["start"].astype(str).str.strip()
    places = pd.DataFrame(
        {
            "column": positions["gene"].astype(str).map(dict(zip(names, matches.columns, strict=True))),
            "exact": positions["gene"].astype(str).isin(index.genes),
            "chromosome": pd.to_numeric(chromosome.where(chromosome.str.fullmatch(r"\d{1,2}"))),
            "start": start.where(start.str.fullmatch(r"\d+(\.\d*)?([eE]\+?\d{1,2})?")).astype(float),
        }
    ).query("column >= 0 and start == start")
    places = places[places["exact"] == places.groupby("column")["exact"].transform("max")]
    by_gene = places.dropna().groupby("column")
    located = by_gene[["chromosome", "start"]].min().reindex(np.arange(len(index.genes))).assign(gene=index.genes)
    located["reason"] = np.select(
        [
            ~located.index.isin(places["column"]),
            located["chromosome"].isna(),
            by_gene["chromosome"].nunique().reindex(located.index) > 1,
            located["gene"].str.match(CLUSTERED, case=False),
        ],
        ["no position", "not on an autosome", "on more than one chromosome", "in an immune gene cluster"],
        "",
    )
    centromere = located["chromosome"].map(dict(enumerate(CENTROMERES, 1)) if species == "human" else {})
    arm = np.select([located["start"] < 1e6 * centromere, centromere.notna()], ["p", "q"], "")
    located["arm"] = located["chromosome"].map("{:.0f}".format) + arm
    placed = int(located["chromosome"].notna().sum())
    return located, (f"{placed:,} of {len(located):,} measured genes have a position on an autosome.",)


def arrange(located: pd.DataFrame, expressed: Array, window: int = WINDOW) -> Genome | None:
    """Windows over the located genes that are expressed, if enough are. Weights fall off linearly from the middle."""
    reason = located["reason"].mask((located["reason"] == "") & ~expressed, "rarely detected")
    few = (reason == "").groupby(located["chromosome"]).transform("sum") < FEWEST_ON_CHROMOSOME
    reason = reason.mask((reason == "") & few, "too few genes on its chromosome")
    used = located[reason == ""].sort_values(["chromosome", "start"], kind="stable")
    if len(used) < FEWEST_GENES:
        return None
    parts, windows = [], []
    for chromosome, genes in used.groupby("chromosome"):
        width, starts = min(window, len(genes)), genes["start"].to_numpy(np.int64)
        shape = np.minimum(np.arange(1, width + 1), np.arange(width, 0, -1)) if len(genes) > window else np.ones(width)
        first = np.arange(0, len(genes) - width + 1, STEP)
        members = (first[:, None] + np.arange(width)).ravel()
        values = np.tile(shape / shape.sum(), len(first)).astype(np.float32)
        parts.append(sparse.csc_matrix((values, members, np.arange(len(first) + 1) * width), (len(genes), len(first))))
        ends = {
            "start": starts[first],
            "end": starts[first + width - 1],
            "arm": genes["arm"].to_numpy()[first + width // 2],
        }
        windows.append(pd.DataFrame({"chromosome": f"chr{chromosome:.0f}", **ends}))
    weights, table = sparse.block_diag(parts, format="csr"), pd.concat(windows, ignore_index=True)
    landmarks = located[located["gene"].str.upper().isin(CANCER_GENES) & located["chromosome"].isin(used["chromosome"])]
    places, own = (each["chromosome"].to_numpy() * 1e10 + each["start"].to_numpy() for each in (used, landmarks))
    landmarks = landmarks[["gene"]].assign(place=np.abs(places - own[:, None]).argmin(axis=1)).sort_values("place")
    nearest = np.abs(np.arange(len(used)) @ weights - landmarks[["place"]].to_numpy()).argmin(axis=1)
    table["cancer_genes"] = landmarks["gene"].groupby(nearest).agg(" ".join).reindex(table.index, fill_value="")
    coverage = (reason == "").groupby(located["chromosome"]).agg(genes_located="size", genes_used="sum").reset_index()
    return Genome(
        used.index.to_numpy(),
        weights,
        table,
        coverage.assign(chromosome=[f"chr{each:.0f}" for each in coverage["chromosome"]]),
        pd.DataFrame({"gene": located["gene"], "reason": reason})[reason != ""],
        pd.factorize(used["chromosome"])[0],
        used["start"].to_numpy(np.int64),
        used["arm"].to_numpy(),
        landmarks,
    )
