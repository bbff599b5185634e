"Recipes refuse values that are out of range, and keep their stored keys."

import json
import math
import re
from functools import partial

import numpy as np
import pytest

from fred_nb.core.recipe import DEFAULT, Recipe, Schedule, Term

build_term = partial(Term, name="a", views=("features",))
INVALID_VALUES = [
    (Recipe, "exponent", [0, -1, math.nan, math.inf, "2"]),
    (Recipe, "clusters", [-1, 2.5, None]),
    (Recipe, "fusion", ["sum", None]),
    (Recipe, "domain_share", [5, -0.1, math.nan]),
    *[(Recipe, name, [-1, math.nan]) for name in ("boost_weight", "boost_offset", "rrf_offset", "borrowed", "links")],
    (Recipe, "graph_dim", [0, 1.5]),
    *[(Recipe, name, [0, 1000]) for name in ("p", "q")],
    *[(Recipe, name, ["no", 2]) for name in ("copies", "belief", "names")],
    (Recipe, "schedule", [30]),
    (Recipe, "terms", [(), ("features",)]),
    (Schedule, "epochs", [0, 1.5]),
    (Schedule, "learning_rate", [0, math.nan]),
    (Schedule, "batch", [1]),
    (build_term, "views", ["features"]),
    (build_term, "weight", [-1, math.nan]),
    (build_term, "damping", [0, math.nan]),
]


@pytest.mark.parametrize(
    "constructor, name, value",
    [(constructor, name, value) for constructor, name, values in INVALID_VALUES for value in values],
)
def test_out_of_range_error_names_parameter_and_value(constructor, name, value):
    with pytest.raises(ValueError, match=f"^{name} .*got {re.escape(repr(value))}"):
        constructor(**{name: value})


@pytest.mark.parametrize("aspects", [("subject", ""), ("subject", "style", "mood")])
def test_recipe_refuses_inconsistent_aspects(aspects):
    with pytest.raises(ValueError, match="at most two aspects, got .*subject"):
        Recipe(terms=tuple(build_term(name=aspect or "plain", aspect=aspect) for aspect in aspects))


def test_recipe_accepts_boundary_values_and_numpy_numbers():
    recipe = Recipe(domain_share=1, clusters=np.int64(0), exponent=np.float32(2), p=0.01, q=100, boost_offset=0)
    assert Recipe.from_dict(recipe.to_dict()) == recipe


def test_save_writes_format_2_keys(tmp_path):
    DEFAULT.save(tmp_path / "recipe.json")
    document = json.loads((tmp_path / "recipe.json").read_bytes())
    assert " ".join(document) == (
        "fred_recipe terms exponent clusters fusion boost_weight boost_offset domain_share rrf_offset copies"
        " graph_dim p q schedule borrowed belief names links"
    )
    assert document["fred_recipe"] == 2
    assert document["terms"] == [dict(name="content", views=["features"], weight=0.8, damping=3, aspect="")]
    assert document["schedule"] == dict(epochs=30, learning_rate=1e-3, batch=256)


def test_load_names_unknown_key(tmp_path):
    (tmp_path / "recipe.json").write_text(json.dumps({"fred_recipe": 2, **DEFAULT.to_dict(), "exponant": 3}))
    with pytest.raises(ValueError, match="recipe.json: Unknown key 'exponant'"):
        Recipe.load(tmp_path / "recipe.json")
