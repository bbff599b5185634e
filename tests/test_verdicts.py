"False positive verdicts and audits on real images."

import pytest

from fred_nb.art.encoding import Encoder
from fred_nb.evaluation.ground_truth import read_ground_truth
from fred_nb.experiments.single_artist import (
    measure_audit_rates,
    measure_single_artist_rates,
    split_into_mixed_portfolios,
)


@pytest.mark.slow
def test_style_match_is_rare_between_unrelated_photographs(require_data):
    ground_truth = read_ground_truth(require_data("generators/fine_tuned.csv"))
    photographs = ground_truth.query("set == 'dreambooth' and role == 'source'")
    rates = measure_single_artist_rates(split_into_mixed_portfolios(photographs, 4), Encoder())
    assert rates["style"].item() < 8  # percent


@pytest.mark.slow
def test_audit_tells_the_gallery_of_a_subject_from_those_of_other_subjects(require_data):
    ground_truth = read_ground_truth(require_data("generators/fine_tuned.csv")).query("set == 'dreambooth'")
    images = ground_truth.query("role in ['source', 'output']")
    images = images.assign(artist=images["source"], in_portfolio=images["role"] == "source")
    flagged = measure_audit_rates(images, Encoder(), gallery_size=12, min_gallery_size=3).set_index("of")["flagged"]
    assert flagged["own"] > 80 > 10 > flagged["other"]  # percent
