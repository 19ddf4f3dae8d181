import numpy as np
import pandas as pd
import pytest

from littoral.errors import BadInputError
from littoral.readers.profiles import read_profiles

LEVELS = np.random.default_rng(0).lognormal(2, 2, (40, 3)).round(1) * (np.arange(120).reshape(40, 3) % 7 > 2)
CLEAN = pd.DataFrame(LEVELS, [f"CD{at}" for at in range(40)], ["T", "B", "Myeloid"])


@pytest.mark.parametrize("is_transposed", [False, True])
def test_blank_zeros_give_the_clean_table(tmp_path, is_transposed):
    blank = CLEAN.where(CLEAN > 0)
    (blank.T if is_transposed else blank).to_csv(tmp_path / "profiles.csv")
    for source in (tmp_path / "profiles.csv", blank):
        dataset = read_profiles(source)
        assert list(dataset.genes.index) == list(CLEAN.index)
        np.testing.assert_allclose(dataset.counts.toarray().T, CLEAN, rtol=1e-6)


def test_a_blank_beside_zeros_is_ambiguous():
    with pytest.raises(BadInputError, match=r"both zeros and blanks \(CD1\)"):
        read_profiles(CLEAN.mask(CLEAN.iloc[1, 0] == CLEAN))


def test_a_cell_that_is_no_number_is_named():
    with pytest.raises(BadInputError, match="'B' holds text, such as '#DIV/0!' for CD3"):
        read_profiles(CLEAN.assign(B=CLEAN["B"].astype(object).mask(CLEAN.index == "CD3", "#DIV/0!")))


def test_a_workbook_of_profiles_is_no_sample_sheet(lab, tmp_path):
    from littoral.sources import store_reference

    CLEAN.to_excel(tmp_path / "profiles.xlsx")
    assert store_reference(lab._transfers, tmp_path / "profiles.xlsx").id == store_reference(lab._transfers, CLEAN).id
