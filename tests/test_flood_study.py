"The flood study on the real registry and the authors' released scores."

import numpy as np
import pytest

from fred_nb.core.graph import inventory
from fred_nb.experiments.floods import compute_authors_scores, released_table, tabulate_authors_scores
from fred_nb.weather.events import read_events
from fred_nb.weather.graph import flood_graph, get_impacts


@pytest.fixture(scope="module")
def events(data):
    return read_events(data / "floods/filtered_floods_full_date.json")


def test_read_events_records_the_precision_of_dates_and_locations(events):
    assert len(events) == 1372 and set(events.place_precision) == {"country centre"}
    assert (events.date_precision == "month").sum() == 121


def test_released_table_matches_the_reference_values(data, events):
    expected = [
        [53.1, 34.8, 17.4, 10.0, 48.2],
        [54.4, 35.9, 17.7, 10.1, 50.0],
        [60.4, 42.6, 20.4, 11.0, 56.7],
        [68.2, 55.3, 24.4, 12.3, 65.6],
        [84.0, 62.3, 26.5, 13.3, 78.2],
    ]
    np.testing.assert_allclose(released_table(data / "floods/final_results_3d_p5", events), expected, atol=0.05)


def test_flood_graph_joins_the_released_files(data, events):
    names = "triples", "flood_events_natural_features.json", "export_bio.csv", "flood_event_species"
    graph = flood_graph(events, *(data / "floods" / name for name in names))
    counts = inventory(graph).set_index("relationship")
    assert counts["count"]["hasCountry"] == counts["count"]["hasGlide"] == 1372
    assert counts.unique["hasLandCover"] == 11 and len(counts) == 14
    assert get_impacts(graph, "FL-2025-000045-COD")["displacedPeople"] == 7000
    assert all(matched_count > 0.75 * row_count for matched_count, row_count in graph.graph["rows_matched"].values())


def test_authors_embeddings_match_the_reference_values(data):
    latent, domain = compute_authors_scores(data / "floods/authors_embeddings.npz")
    table = tabulate_authors_scores(latent, domain).loc[["latent baseline", "FrED", "graph alone"]]
    expected = [[46.8, 33.0, 16.9, 9.7], [47.3, 33.2, 17.0, 9.7], [62.2, 44.7, 23.0, 12.6]]
    assert latent.shape == (233, 1242)
    np.testing.assert_allclose(table, expected, atol=0.6)  # the prior's k-means has several optima
