"The lists of public names are consistent, the guides keep to them, and the top-level API is documented."

import ast
import inspect
import json
import pkgutil
from importlib import import_module
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
from fastcore.docments import docments

import fred_nb

NOTEBOOK_DIRECTORY = Path(__file__).parent.parent / "nbs"
RELEASED_NAMES = {
    "fred_nb": "Analogs Fred Recipe art_graph embed_graph find_analogs lds",
    "fred_nb.plumbing": "needs own_files replacing",
    "fred_nb.core": """Attribution Block Evidence Schedule Term add_entity boost info_nce inventory likelihood link
        node_name ranks read_table train_heads values_of write_graphml write_neo4j""",
    "fred_nb.art": """ARTIST_LINKS DEFAULT_ENCODER TABLE WORK_LINKS add_wikiart contact_sheet enrich_artists
        fetch_artbench find_images folder_graph match_images miniature_artbench open_image paint_demo wikiart_artists
        wikiart_paintings""",
    "fred_nb.weather": """ANALOGS Autoencoder ERA5 Extraction PANGU Precedents Stations fetch_land_cover fetch_species
        flood_graph read_events synthetic_events synthetic_store synthetic_weather with_baselines""",
    "fred_nb.evaluation": """Benchmark NDA Targets at_their_best average black_box_rivals cross_country_pairs
        earlier_only gap_verdicts lds_table load_benchmark material miniature_dtrak mosaic named noise_ceiling
        plus_minus ranking rankings read_dtrak read_released released_table table_2 table_7""",
}


@pytest.mark.parametrize("package_name", RELEASED_NAMES)
def test_package_lists_its_released_names(package_name):
    assert set(RELEASED_NAMES[package_name].split()) <= set(import_module(package_name).__all__)


@pytest.mark.parametrize("package_name", RELEASED_NAMES)
def test_public_names_are_not_shadowed_by_modules(package_name):
    package = import_module(package_name)
    module_names = {module.name for module in pkgutil.iter_modules(package.__path__)}
    assert module_names.isdisjoint(package.__all__)


@pytest.mark.parametrize("package_name", RELEASED_NAMES)
def test_lazy_names_equal_type_checking_imports(package_name):
    package = import_module(package_name)
    [type_checking_block] = (node for node in ast.parse(inspect.getsource(package)).body if isinstance(node, ast.If))
    modules_by_name = {alias.name: node.module for node in type_checking_block.body for alias in node.names}
    assert sorted(modules_by_name) == package.__all__ == dir(package)
    for name, module_name in modules_by_name.items():
        assert getattr(package, name) is getattr(import_module(module_name), name)


@pytest.mark.parametrize("package_name", RELEASED_NAMES)
def test_unknown_name_raises_attribute_error(package_name):
    with pytest.raises(AttributeError, match=f"{package_name}.*no_such_name"):
        import_module(package_name).no_such_name


def iterate_package_imports(notebook_path):
    "Yield (module, name) for each name that the notebook imports from FrED."
    for cell in json.loads(notebook_path.read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            code = "".join(line for line in cell["source"] if not line.startswith(("%", "!")))
            for node in ast.walk(ast.parse(code)):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("fred_nb"):
                    yield from ((node.module, alias.name) for alias in node.names)


def is_public(module_name, name):
    "Return whether `fred_nb` lists `name`, or the package or module directly under it does."
    if (module_name, name) == ("fred_nb.evaluation.evaluate", "evaluate"):
        return True  # it is on the API page, but would shadow its module in the package's list
    package = import_module(".".join(module_name.split(".")[:2]))
    return name in [*fred_nb.__all__, *getattr(package, "__all__", ())]


def test_guides_import_only_public_names():
    imports = [
        (path.stem, module_name, name)
        for path in sorted(NOTEBOOK_DIRECTORY.glob("guides/*.ipynb"))
        for module_name, name in iterate_package_imports(path)
    ]
    assert imports and not is_public("fred_nb.plumbing.arrays", "map_blocks")
    assert [
        (guide, module_name, name) for guide, module_name, name in imports if not is_public(module_name, name)
    ] == []


def list_top_level_callables():
    "Return the top-level functions and classes, and the public methods of those classes and of their results."
    top_level = [getattr(fred_nb, name) for name in fred_nb.__all__]
    return_types = [get_type_hints(method)["return"] for method in (fred_nb.Fred.attribute, fred_nb.Analogs.find)]
    result_classes = [cls for return_type in return_types for cls in get_args(return_type) or [return_type]]
    methods = [
        member
        for cls in filter(inspect.isclass, top_level + result_classes)
        for name, member in inspect.getmembers(cls)
        if (inspect.isfunction(member) or inspect.ismethod(member))
        and not name.startswith("_")
        and member.__module__.startswith("fred_nb")
    ]
    return top_level + methods


def test_top_level_parameters_have_comments():
    undocumented = {
        f"{function.__qualname__}({name})"
        for function in list_top_level_callables()
        for name, comment in docments(function, returns=False, args_kwargs=True).items()
        if name != "self" and not comment
    }
    assert not undocumented, f"give each its own line and a comment: {', '.join(sorted(undocumented))}"
