"""A tissue's archetypes as candidate states: their spots, their markers, and the listed states that they match."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from littoral_models.deconvolution.interface import Spots
from littoral_models.deconvolution.states import archetypes
from littoral_models.deconvolution.states.geometry import simplex_weights, squared_distances
from littoral_models.deconvolution.states.naming import name_state
from littoral_models.deconvolution.states.signatures import anchor_rows, logged_sample, spot_scores, usable_rows
from littoral_models.deconvolution.states.survey import Survey, can_mark, survey_spots
from littoral_models.genes.expression import normalise, principal_axes, row_totals
from littoral_models.genes.ranking import rank_memberships
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, blocks
from littoral_models.numerics.metrics import correlations

COMPONENTS = 30
MARKERS = 30
LEAST_Z = 2.0
ANCHOR_SHARE = 0.1
# Three times what two unrelated tenths of the spots share.
LEAST_OVERLAP = 0.3
# Of a state's detected markers, the share that an archetype must raise. Anchors alone can follow one stray gene.
LEAST_RAISED = 0.5
LEAST_FOLLOWING = 0.1  # the median correlation of an added gene with its state's markers
MATCHED, OFFERED, UNMATCHED, STATE, FEATURELESS = "matched", "offered", "unmatched", "state", "no markers"


@dataclass(frozen=True)
class ArchetypeSettings:
    number: int | None
    resolution: int
    community_size: int
    offered: int
    logged: bool


@dataclass(frozen=True)
class Archetypes:
    summary: pd.DataFrame  # a row for each survivor
    markers: pd.DataFrame  # archetype, gene, z, log2_fold_change and, with listed states, follows
    hierarchy: pd.DataFrame  # a row for each fitted archetype, and the survivor that it became
    curve: pd.DataFrame  # variance explained by each number fitted
    weights: Array  # spots × survivors; NaN for a spot that takes no part
    community: Array  # each spot's survivor, or -1
    dimension: float
    explained: float


def find_archetypes(
    spots: Spots, listed: dict[str, Array], settings: ArchetypeSettings, seed: int = 0, monitor: Monitor = SILENT
) -> Archetypes:
    survey = survey_spots(spots, list(listed.values()), seed, monitor)
    projected = _components(spots, survey, settings.logged, np.random.default_rng(seed), monitor)
    points = projected[survey.sample.rows]
    dimension = archetypes.intrinsic_dimension(points)
    if settings.number is None:
        hull, curve = archetypes.grow_hull(points, max(2, int(dimension)), survey.capacity, monitor)
    else:
        hull = archetypes.fit_hull(points, min(settings.number, len(points)), None, monitor)
        curve = {len(hull.corners): hull.explained}

    # The archetype that explains most of the tissue should be the one to survive a merger.
    corners = hull.corners[np.argsort(-hull.weights.sum(axis=0), kind="stable")]
    tenth = max(1, int(ANCHOR_SHARE * len(points)))
    survivors, groups = np.unique(
        archetypes.merge_corners(points, corners, min(settings.resolution, tenth)), return_inverse=True
    )
    distances = squared_distances(points, corners[survivors])
    nearest = np.argsort(distances, axis=0, kind="stable").T
    communities = nearest[:, : min(settings.community_size, len(points) // 2)]
    names, markers, raised = _markers(survey, communities, spots.genes)
    weights = _weights(projected, corners, groups, monitor)

    summary = pd.DataFrame({"archetype": names, "share": np.nanmean(weights, axis=0), "merged": np.bincount(groups)})
    summary["status"] = np.where(summary.archetype.isin(markers.archetype), UNMATCHED if listed else STATE, FEATURELESS)
    if listed:
        scores = spot_scores(spots, survey.sample, list(listed.values()), monitor)[survey.sample.rows]
        anchors = dict(zip(listed, anchor_rows(scores, tenth), strict=True))
        detected = np.array(survey.sample.counts.getnnz(axis=0)) >= communities.shape[1]
        shown = [raised[:, own].sum(axis=1) >= LEAST_RAISED * max(detected[own].sum(), 1) for own in listed.values()]
        centroids = points[communities].mean(axis=1)
        summary = _matched(summary, points, anchors, nearest[:, :tenth], centroids, np.array(shown))
        markers = markers.assign(follows=_following(survey, markers, summary, listed))
        unanchored = (summary.status == UNMATCHED) & (summary.overlap < LEAST_OVERLAP)
        farthest = summary.novelty[unanchored].nlargest(settings.offered)
        summary.loc[farthest.index, "status"] = OFFERED
    summary["markers"] = [" ".join(markers.gene[markers.archetype == name][:10]) for name in names]

    community = np.full(len(projected), -1)
    members = np.unique(communities)
    within = np.array([np.isin(members, rows) for rows in communities]).T
    community[survey.sample.rows[members]] = np.where(within, distances[members], np.inf).argmin(axis=1)
    fitted = np.arange(len(corners))
    hierarchy = {"fitted": fitted + 1, "archetype": np.array(names)[groups], "survived": np.isin(fitted, survivors)}
    fits = pd.DataFrame({"archetypes": list(curve), "explained_variance": list(curve.values())})
    return Archetypes(summary, markers, pd.DataFrame(hierarchy), fits, weights, community, dimension, hull.explained)


def refine_markers(listed: dict[str, list[str]], found: Archetypes, most: int) -> dict[str, list[str]]:
    """Each state's markers, then the best of its archetype's that follow them and that no state has yet."""
    refined = {state: list(genes) for state, genes in listed.items()}
    taken = {gene for genes in listed.values() for gene in genes}
    for match in found.summary[found.summary.status == MATCHED].sort_values("overlap", ascending=False).itertuples():
        own = found.markers.gene[
            (found.markers.archetype == match.archetype) & (found.markers.follows >= LEAST_FOLLOWING)
        ]
        refined[match.state] += [gene for gene in own if gene not in taken][:most]
        taken.update(refined[match.state])
    return refined


def _components(spots: Spots, survey: Survey, logged: bool, rng: np.random.Generator, monitor: Monitor) -> Array:
    """Every spot on the sample's principal axes; NaN for a spot that takes no part."""
    depth = float(np.median(row_totals(survey.sample.counts)))

    def expression(block: sparse.csr_matrix) -> sparse.csr_matrix:
        normalised = normalise(block[:, survey.genes], depth, row_totals(block))
        return normalised.log1p() if logged else normalised

    mean, axes = principal_axes(expression(survey.sample.counts).toarray(), COMPONENTS, rng)
    projected = np.empty((spots.counts.shape[0], axes.shape[1]), np.float32)
    for rows, block in blocks(spots.counts):
        monitor.report("Projecting spots", rows.start, len(projected))
        projected[rows] = np.where(
            usable_rows(spots, rows, block)[:, None], expression(block) @ axes - mean @ axes, np.nan
        )
    return projected


def _weights(projected: Array, corners: Array, groups: Array, monitor: Monitor) -> Array:
    weights = np.full((len(projected), groups.max() + 1), np.nan, np.float32)
    usable = np.flatnonzero(np.isfinite(projected[:, 0]))
    for rows in np.array_split(usable, len(usable) // 8192 + 1):
        monitor.report("Weighing spots", int(rows[0]), len(projected))
        weights[rows] = simplex_weights(projected[rows], corners, 60) @ np.eye(weights.shape[1])[groups]
    return weights


def _markers(survey: Survey, communities: Array, genes: Array) -> tuple[list[str], pd.DataFrame, Array]:
    """The archetypes' names, their leading genes, and whether each raises each gene."""
    sample = survey.sample
    everywhere = sample.measured[np.unique(sample.sections)].all(axis=0)
    eligible = np.flatnonzero(everywhere & can_mark(genes))
    places = (np.repeat(np.arange(len(communities)), communities.shape[1]), communities.ravel())
    members = sparse.csr_matrix((np.ones(communities.size), places), shape=(len(communities), len(sample.rows)))
    ranking = rank_memberships(logged_sample(sample)[0][:, eligible], members)
    names: list[str] = []
    parts = []
    # Undo the correction for tied zeros, under which a gene seen in a handful of spots would lead.
    uncorrected = np.sqrt(1 - (1 - sample.counts.getnnz(axis=0)[eligible] / len(sample.rows)) ** 3)
    for z, change in zip(ranking.z * uncorrected, ranking.log2_fold_change, strict=True):
        order = np.argsort(-z, kind="stable")[:MARKERS]
        names.append(name_state(map(str, genes[eligible[order]]), names))
        best = order[z[order] >= LEAST_Z]
        columns = {"gene": genes[eligible[best]], "z": z[best], "log2_fold_change": change[best]}
        parts.append(pd.DataFrame({"archetype": names[-1]} | columns))
    raised = np.zeros((len(communities), len(genes)), bool)
    raised[:, eligible] = (ranking.z >= LEAST_Z) & (ranking.log2_fold_change > 0)
    return names, pd.concat(parts, ignore_index=True), raised


def _following(survey: Survey, markers: pd.DataFrame, summary: pd.DataFrame, listed: dict[str, Array]) -> Array:
    """For each marker of a matched archetype, its median correlation with its state's markers, within sections."""
    sample, follows = survey.sample, np.full(len(markers), np.nan)
    logged, columns = logged_sample(sample)[0], pd.Index(sample.genes).get_indexer(markers.gene)
    for match in summary[summary.status == MATCHED].itertuples():
        rows = (markers.archetype == match.archetype).to_numpy()
        found, own = (
            sample.layout.within_sections(logged[:, g].toarray()) for g in (columns[rows], listed[match.state])
        )
        follows[rows] = np.median(correlations(found, own), axis=1)
    return follows


def _matched(
    summary: pd.DataFrame, points: Array, anchors: dict[str, Array], nearest: Array, centroids: Array, shown: Array
) -> pd.DataFrame:
    overlap = np.array([np.isin(nearest, rows).mean(axis=1) for rows in anchors.values()]) * shown
    partners = archetypes.stable_matching(overlap * (summary.status == UNMATCHED).to_numpy(), LEAST_OVERLAP)
    matched, state = partners[partners >= 0], overlap.argmax(axis=0)
    state[matched] = np.flatnonzero(partners >= 0)
    anchored = np.array([points[rows].mean(axis=0) if len(rows) else points.mean(axis=0) for rows in anchors.values()])
    return summary.assign(
        status=summary.status.mask(summary.index.isin(matched), MATCHED),
        state=np.where(overlap.any(axis=0), np.array(list(anchors))[state], ""),
        overlap=overlap[state, np.arange(len(state))],
        novelty=np.sort(np.sqrt(squared_distances(centroids, anchored)), axis=1)[:, :2].mean(axis=1),
    )
