"""States and positions. Spots hold shares of several states and cells a whole share of one, so one form serves both."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from littoral_models.analytics.nulls import Statistic
from littoral_models.analytics.status import OK
from littoral_models.analytics.strata import crossed, find_cores
from littoral_models.errors import InputError, unknown_name
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.spatial import nearest_rows, section_rows
from littoral_models.numerics.statistics import benjamini_hochberg

WHOLE = "Whole tissue"
FEWEST_ROWS = 10


@dataclass(frozen=True)
class Labels:
    """Each row's position in `names`, or -1 where it has no label."""

    codes: Array
    names: tuple[str, ...]

    @staticmethod
    def of(column: pd.Series | pd.Categorical) -> "Labels":
        found = pd.Categorical(column).remove_unused_categories()
        return Labels(found.codes.astype(np.intp), tuple(map(str, found.categories)))

    @staticmethod
    def whole(rows: int) -> "Labels":
        return Labels(np.zeros(rows, np.intp), (WHOLE,))

    def __len__(self) -> int:
        return len(self.names)

    def column(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self.codes, self.names)

    def rows_of(self, name: str, what: str = "region") -> Array:
        return np.asarray(self.codes == position(name, self.names, what))


@dataclass(frozen=True)
class Omitted:
    """The rows that a subset left out of its sections."""

    positions: Array
    sections: Array
    others: Array  # whether each was left out for its type, rather than for where it lies


@dataclass(frozen=True)
class Tissue:
    shares: Array  # rows × states, float32; all zero in a row that was not analysed
    states: tuple[str, ...]
    sections: Labels
    positions: Array | None = None  # NaN where unknown
    strata: Array | None = None  # a code for each row, finer than the sections; tests compare only within them
    unassigned: Array | None = None  # in a spot fit, each row's share that belongs to no state
    absent: tuple[str, ...] = ()  # states that were fitted, but that no section holds
    omitted: Omitted | None = None
    others: Array | None = None  # whether each row is a cell of some other type: it has no share, but chance counts it

    @staticmethod
    def of_types(
        types: Labels,
        sections: Labels,
        positions: Array | None = None,
        strata: Array | None = None,
        omitted: Omitted | None = None,
    ) -> "Tissue":
        one_hot = np.eye(len(types) + 1, len(types), dtype=np.float32)[types.codes]
        return Tissue(one_hot, types.names, sections, positions, strata, omitted=omitted)

    @cached_property
    def whole(self) -> "Tissue":
        """With the omitted rows after its own. They decide who touches whom, and have no share of any state."""
        if (omitted := self.omitted) is None:
            return self
        positions, added = np.r_[self.points, omitted.positions], len(omitted.sections)
        sections = Labels(np.r_[self.sections.codes, omitted.sections], self.sections.names)
        strata = None if self.strata is None else self.extended(self.strata)
        if strata is not None and omitted.others.any():  # a core may have no row left
            strata = crossed(sections.codes, [strata, find_cores(positions, sections.codes)])
        return Tissue(
            np.pad(self.shares, ((0, added), (0, 0))),
            self.states,
            sections,
            positions,
            strata,
            None if self.unassigned is None else np.pad(self.unassigned, (0, added)),
            self.absent,
            others=np.r_[np.zeros(len(self.shares), bool), omitted.others],
        )

    def extended(self, values: Array) -> Array:
        """For the rows of `whole`. A cell of another type has the region, patient and so on of the nearest row."""
        return values if self.omitted is None else np.r_[values, values[self._nearest]]

    @cached_property
    def _nearest(self) -> Array:
        assert self.omitted is not None
        asked = np.where(self.omitted.others, self.omitted.sections, -1)
        return nearest_rows(self.points, self.placed, self.omitted.positions, asked)

    @cached_property
    def analysed(self) -> Array:
        """With no states at all, every row counts."""
        if not self.states:
            return np.ones(len(self.shares), bool)
        return np.asarray((self.totals > 0) | (False if self.others is None else self.others))

    @cached_property
    def totals(self) -> Array:
        """One in each row that was analysed: its states' shares and what is unassigned."""
        return np.asarray(self.shares.sum(axis=1) + (0 if self.unassigned is None else self.unassigned))

    @cached_property
    def types(self) -> Array | None:
        """Each row's only state, or -1. None where rows are mixtures."""
        if not self.states or self.unassigned is not None or np.count_nonzero(self.shares) > (self.totals > 0).sum():
            return None
        return np.where(self.totals > 0, self.shares.argmax(axis=1), -1)

    @property
    def points(self) -> Array:
        if self.positions is None:
            raise InputError("NO_POSITIONS", "This analysis needs positions in tissue, and these cells have none.")
        return self.positions

    @cached_property
    def placed(self) -> Array:
        """Each row's section, or -1 where it has no position."""
        return np.where(np.isfinite(self.points).all(axis=1), self.sections.codes, -1)

    def by_section(self, chosen: Array) -> Iterator[Array]:
        """The chosen rows that have a position, a section at a time."""
        return section_rows(np.where(chosen, self.placed, -1))

    def by_stratum(self, chosen: Array) -> Iterator[Array]:
        """The chosen rows, with a position if any have one, a stratum at a time."""
        sections = self.sections.codes if self.positions is None else self.placed
        return section_rows(np.where(chosen & (sections >= 0), sections if self.strata is None else self.strata, -1))

    def state(self, name: str) -> int:
        return self.named([name])[0]

    def named(self, names: Sequence[str]) -> list[int]:
        """The positions of those of these states that are present; of all states when none is named."""
        return present_among(names, self.states, self.absent)


def present_among(names: Sequence[str], states: Sequence[str], absent: Sequence[str]) -> list[int]:
    kept = [position(name, states, "state or cell type") for name in dict.fromkeys(names) if name not in absent]
    if names and not kept:
        raise InputError(
            "ABSENT_STATE",
            f"The fit calls {', '.join(names)} absent from every section. Choose among: {', '.join(states)}.",
        )
    return kept or list(range(len(states)))


def position(name: str, names: Sequence[str], what: str) -> int:
    if name not in names:
        raise unknown_name(what, name, names)
    return names.index(name)


def each_region(regions: Labels | None, rows: int) -> Iterator[tuple[str, Array]]:
    """The whole tissue and then each region, with which rows it holds."""
    yield WHOLE, np.ones(rows, bool)
    if regions is not None and len(regions) > 1:
        for code, name in enumerate(regions.names):
            yield name, regions.codes == code


def long_table(axes: dict[str, Sequence[str] | Array], **values: Array) -> pd.DataFrame:
    """A row for each combination of the axes' labels. Each of the values broadcasts to the axes' shape."""
    shape = tuple(len(labels) for labels in axes.values())
    places = np.indices(shape).reshape(len(shape), int(np.prod(shape)))
    labels = {name: np.asarray(axes[name])[place] for name, place in zip(axes, places, strict=True)}
    return pd.DataFrame(labels | {name: np.broadcast_to(value, shape).ravel() for name, value in values.items()})


def one_sided_columns(statistic: Statistic) -> dict[str, Array]:
    """The columns of a test for more than chance."""
    return {"z": statistic.z, "inflation": statistic.inflation, "p_value": statistic.p_greater()}


def with_fdr(table: pd.DataFrame, reasons: dict[str, Array]) -> pd.DataFrame:
    """Add `fdr` and `status`. A row takes the first reason that applies to it, and then has no test."""
    status = np.select([np.asarray(applies, bool) for applies in reasons.values()], list(reasons), OK)
    withheld = table.columns.intersection(["z", "inflation", "p_value", "p_shuffled"])
    table = table.assign(**{name: table[name].where(status == OK) for name in withheld})
    return table.assign(fdr=benjamini_hochberg(table["p_value"].to_numpy()), status=status)
