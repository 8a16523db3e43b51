from pathlib import Path

import numpy as np
import pytest

from gpvae_jax.reports.tables import Table
from gpvae_jax.workflows.compare.results import Comparison, Result

EXAMPLES = np.linspace(-50, 50, 11)


def make_columns(**scores):
    results = [
        Result(method, 2, seed, EXAMPLES + score + 0.01 * np.sin(score * EXAMPLES))
        for method, means in scores.items()
        for seed, score in enumerate(means)
    ]
    return Comparison(Path(), results, 100).columns()


def test_only_differences_beyond_the_spread_of_seeds_are_significant():
    columns = make_columns(near=[9, 10, 11], best=[10, 11, 12], far=[0, 1, 2])
    assert columns["against_best"].tolist() == ["not significant", "best", "worse"]
    assert columns["std_over_seeds"] == pytest.approx(1)
    assert columns["stderr"] == pytest.approx(3**-0.5)


@pytest.mark.parametrize("best", [[9], [8, 9, 10]])
@pytest.mark.parametrize("other", [[0], [0, 1]])
def test_a_difference_is_untested_if_either_side_has_one_seed(best, other):
    verdict = make_columns(best=best, other=other)["against_best"][1]
    assert (verdict == "untested") == (min(len(best), len(other)) == 1)


def test_cells_stay_text():
    table = Table(["a"], [[r"<b>|_\input&"]])
    assert r"| \<b\>\|\_\\input\& |" in table.markdown()
    assert r"\textless{}b\textgreater{}\textbar{}\_\textbackslash{}input\& \\" in table.latex()
