"""Join the rows or columns of labels that have come to share a name."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from littoral.store.dataset import Array
from littoral.store.meanings import UNASSIGNED, UNKNOWN, Rule, Table

POOLING = ("sum", "shares", "max", "mean", "first", "average")


def spare_last(labels: Sequence[str]) -> list[str]:
    return sorted(dict.fromkeys(labels), key=lambda label: label in (UNKNOWN, UNASSIGNED))


def pools(meaning: Table, labelling: str) -> bool:
    """Whether it says what becomes of the rows of merged labels."""
    is_subject = next(iter(meaning.label_columns.values()), "") == labelling
    return is_subject and (meaning.basis == "labels" or any(rule.how in POOLING for rule in meaning.rules.values()))


def pooled_columns(matrix: pd.DataFrame, labels: Sequence[str], rule: Rule, weights: Array) -> pd.DataFrame:
    """`labels` are its columns' new names."""
    values, given, columns = matrix.to_numpy(), np.array(labels, object), {}
    for label in spare_last(labels):
        own, own_weights = values[:, given == label], weights[given == label]
        if own.shape[1] == 1 or rule.how == "max":
            columns[label] = own.max(axis=1)
        elif rule.how == "mean":
            columns[label] = (own @ own_weights / own_weights.sum()).astype(own.dtype)
        else:
            columns[label] = own.sum(axis=1).clip(max=1 if rule.how == "shares" else np.inf)
    return pd.DataFrame(columns, matrix.index)


def pooled_rows(table: pd.DataFrame, meaning: Table, sizes: Array) -> pd.DataFrame:
    """The table has its new labels, and `sizes` are those of each row's old one."""
    keys = [*meaning.label_columns, *(name for name, rule in meaning.rules.items() if rule.how == "key")]
    table = table.reset_index(drop=True)
    groups = table.groupby(keys, observed=True, dropna=False, sort=False).ngroup().to_numpy()
    is_pooled = np.bincount(groups) > 1
    largest = pd.Series(sizes).groupby(groups).idxmax().to_numpy()
    pooled = table.iloc[largest].reset_index(drop=True)
    for name in table.columns.difference(keys) if is_pooled.any() else ():
        if rule := meaning.rules.get(name):
            pooled[name] = pooled[name].mask(is_pooled, _pooled_values(table, name, rule, groups, sizes))
        elif meaning.basis != "labels":
            pooled[name] = pooled[name].mask(is_pooled)
    return pooled.iloc[np.argsort(pooled[keys[0]].isin([UNKNOWN, UNASSIGNED]).to_numpy(), kind="stable")]


def _pooled_values(table: pd.DataFrame, name: str, rule: Rule, groups: Array, sizes: Array) -> pd.Series:
    values = table[name]
    if rule.how == "first":
        return pd.Series(pd.Categorical(values, rule.order, ordered=True)).groupby(groups).min().astype(object)
    if rule.how == "mean":
        weights = (table[rule.of[0]] if rule.of else pd.Series(sizes)).where(values.notna())
        means = (values * weights).groupby(groups).sum() / weights.groupby(groups).sum()
        return means.astype(values.dtype) if values.dtype.kind == "f" else means
    # An average is counted again afterwards.
    sums = values.groupby(groups).max() if rule.how == "max" else values.groupby(groups).sum(min_count=1)
    return sums.clip(upper=1) if rule.how == "shares" else sums
