"""Every number of the default model. A spread is a standard deviation on the log scale."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    # Genes, beside the markers.
    reference_genes: int = 40  # for each state that has a reference
    following_genes: int = 60  # for each that has none
    found_genes: int = 150  # for each that was found in these spots
    least_values: int = 200_000  # with few spots, a reference gives genes until spots × genes reaches this
    least_depth: float = 2000.0  # shallower spots are summed with their neighbours for learning,
    least_likeness: float = 0.1  # if some list's score has this correlation with theirs
    # Counts.
    dispersion: float = 0.2  # at the start, and the mean of its prior
    least_dispersion: float = 0.05
    prior_weight: float = 20.0  # the values that the prior of a dispersion or a spread is worth
    outlier: float = 5.0  # in standard deviations: no count says more than this about dispersion
    factors: int = 6
    values_a_factor: int = 4  # of spots, and of genes
    factor_spread: float = 0.08
    first_loading: float = 0.005  # of a factor at the start: small, so that the profiles adapt first
    even_share: float = 0.04  # variances are taken as if this share of a spot were an even mixture
    probe_quantile: float = 0.1  # of the genes' totals: the most that an unmeasured probe background can be
    # The markers' levels.
    atlas: float = 1.0  # its weight
    tail: float = 0.005  # the share of spots in which a state is taken to be pure
    rare: float = 0.1  # and that in which it is taken to be absent
    marker_power: float = 0.25  # a marker's say in its list's level goes with this power of its own
    marker_range: float = 1.0  # and it says no more than this far from the median marker, on the log scale
    lacking_level: float = 0.02  # of a marker in another state, relative to its own
    proof: float = 0.3  # the coherence that shows a state to be there
    leeway: float = 4.0  # a tumour's markers may be this many times below the atlas's level
    tumour_give: float = 2.0  # how much less sure its level is than another state's
    # The unassigned.
    coverage: float = 0.25  # a list fails where its markers account for less than this share of a spot,
    uncovered: float = 0.05  # in more than this share of the spots
    slack: float = 1.5  # the unassigned then start as what this many times the markers' shares leave
    own_genes: int = 10  # unlisted cells have this many genes,
    coherence: float = 0.8  # which vary together this closely,
    lack: float = 0.5  # in spots that lack this part of the usual markers,
    kinship: float = 0.33  # and that no listed state fills further than this
    # The prior on profiles.
    platform_spread: float = 1.5
    reference_spread: float = 0.25
    reference_floor: float = 0.01  # any state has this part of the average state's level
    marker_spread: float = 0.6  # of a state that has no reference
    found_spread: float = 3.0  # of one that was found in the spots, whose start is no outside knowledge
    lacking_spread: float = 0.06  # of another state's marker, where the atlas knows that this class lacks it
    atlas_contrast: float = 0.5  # the atlas's weight in genes that are not markers
    capture_spread: float = 0.6  # between sections
    tumour_spread: float = 0.6
    # RNA per cell.
    size_spread: float = 0.5
    level_spread: float = 0.15  # of a list's level about the known one; twice this about its peak in the tissue
    reference_level: float = 1.0  # that of a reference's, for each unit of the genes' platform spread
    depth_spots: float = 30.0  # depth varies smoothly, so a tissue's spots are worth about this many
    # The prior on cells.
    cells: float = 15.0  # in the median spot, at the start
    most_cells: float = 80.0
    shape: float = 3.0  # of the negative binomial, at the start and at most
    least_shape: float = 0.3  # for states that were found in the spots, which keep apart by their making
    cell_variance: float = 0.2  # of one cell's RNA, relative to its square
    crowding: float = 0.3  # numbers of cells go with this power of a spot's RNA
    section_cells: float = 2.0  # neighbours' shares are drawn to the section's by this many cells
    hold: float = 1.0  # how far the prior keeps to the shares that known levels give
    tumour_depth: float = 0.75  # the odds of tumour go with this power of a spot's RNA
    # Background.
    ambient: float = 0.05  # at the start
    most_ambient: float = 0.6
    most_bleeding: float = 0.2
    background_spots: float = 300.0  # a section of this many spots may have half of those
    most_background: float = 0.8  # of one spot's or one gene's counts
    # Fitting.
    first_counts: float = 25.0  # a spot's first estimate is drawn to the section's by this many counts
    steps: int = 5  # of each inner iteration
    newton_steps: int = 2
    mixture_steps: int = 50
    tuning_spots: int = 3000
    tuning_steps: int = 6
    damping: float = 0.4  # a spot's estimate moves all but this part of the way, or it would oscillate
    tolerance: float = 0.1  # the least fall in the objective, for each spot
    most_rounds: int = 20


DEFAULTS = Settings()
