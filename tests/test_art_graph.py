"The art graph from users' tables, and its join to their images."

import json

import networkx as nx
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fred_nb.art.catalog import build_directory_catalog, folder_graph, is_directory_graph, match_images
from fred_nb.art.graph import art_graph, find_artist, merge_art_graphs
from fred_nb.art.images import find_images
from fred_nb.art.paths import get_original_path, is_local_path, match_paths, redact_paths
from fred_nb.core.graph import values_of
from fred_nb.core.graph_export import write_graphml, write_neo4j
from fred_nb.core.graph_merge import remove_subgraph
from fred_nb.plumbing.storage import StoreContent, read_store, write_store
from fred_nb.plumbing.tables import read_table

TABLE_NAMES = "paintings", "artists", "artist_relations"


def build_graph(**columns):
    "Return the art graph of a catalog with `columns`."
    return art_graph(pd.DataFrame(columns))


def make_image_paths(*names):
    "Return absolute paths for the files `names`, by image id."
    return {name.rsplit(".", 1)[0]: f"/home/images/{name}" for name in names}


@pytest.mark.parametrize(
    "row_paths, image_files, expected",
    [
        (["a/x.jpg", "b/x.jpg"], ["b/x.jpg", "a/x.jpg", "c/x.jpg"], {"b/x": "1", "a/x": "0"}),
        (["a/x.jpg", "b/y.jpg"], ["a/x.jpg", "a/y.jpg"], {"a/x": "0"}),
        (["a/x.jpg", "a/y.jpg"], ["a/x.jpg", "b/y.jpg"], {"a/x": "0"}),
        (["images/x.jpg", "images/y.jpg"], ["y.png"], {"y": "1"}),
        (["a/x.jpg", "b/y.jpg"], ["x.jpg", "y.jpg"], {"x": "0", "y": "1"}),
        (["x.jpg", "y"], ["a/x.JPG", "b/Y.jpg"], {"a/x": "0", "b/Y": "1"}),
        (["x.jpg", "a/x.jpg"], ["a/x.jpg", "x.jpg", "b/x.jpg"], {"a/x": "1", "x": "0"}),
        (["X.jpg", "x.jpg"], ["x.jpg", "X.jpg"], {"x": "1", "X": "0"}),
        (["x.png", "x.jpg"], ["x.jpg"], {"x": "1"}),
        (["e\u0301.jpg", "7"], ["\xe9.jpg", "007.jpg"], {"\xe9": "0", "007": "1"}),
        (["1.jpg", "7.jpg"], ["1.jpg", "0.jpg"], {"1": "0"}),
        (["x.jpg", "y.jpg"], ["1.jpg"], {"1": "1"}),
        (["x.jpg", "y.jpg"], ["z.jpg"], {}),
    ],
)
def test_match_images_joins_rows_by_path_suffix(row_paths, image_files, expected):
    assert match_images(build_graph(id=["0", "1"], file=row_paths), make_image_paths(*image_files)) == expected


def test_match_images_rejects_a_name_in_two_directories():
    with pytest.raises(ValueError, match="ambiguous.*a/x.*b/x"):
        match_images(build_graph(file=["a/x.jpg", "b/x.jpg"]), make_image_paths("x.jpg"))


def test_match_images_joins_by_id_without_files():
    assert match_images(build_graph(id=["007", "12e4"]), make_image_paths("a/12e4.jpg", "007.jpg")) == {
        "a/12e4": "12e4",
        "007": "007",
    }
    assert match_images(nx.path_graph(3), {"2": None, "5": None}) == {"2": 2}


def test_art_graph_keeps_works_with_rounded_ids_apart():
    graph = build_graph(id=["1.2E+11", "1.2E+11"], file=["a.jpg", "b.jpg"], artist=["Ada", "Bo"])
    matches = match_images(graph, make_image_paths("a.jpg", "b.jpg"))
    assert [values_of(graph, node, "artist") for node in matches.values()] == [["artist:ada"], ["artist:bo"]]


def test_art_graph_merges_spellings_and_skips_unknown_artists():
    graph = build_graph(id=list("abcdef"), artist=["ÉVA  ROY", "Éva Roy", "Éva Roy", "Unknown", "n/a", None])
    assert [attributes["name"] for _, attributes in graph.nodes(data=True) if attributes["type"] == "artist"] == [
        "Éva Roy"
    ]
    assert dict(graph.degree(list("adef"))) == {"a": 1, "d": 0, "e": 0, "f": 0}


def test_build_directory_catalog_takes_artists_from_subdirectories():
    images = make_image_paths("Ada/x.jpg", "Bo/old/x.png", "y.jpg")
    for files in None, images.values():
        graph = art_graph(build_directory_catalog(images, files))
        artists = [values_of(graph, node, "artist") for node in match_images(graph, images).values()]
        assert artists == [["artist:ada"], ["artist:bo"], []]


def test_match_images_joins_every_real_painting(data):
    graph = art_graph(*(data / "paintings" / f"{name}.csv" for name in TABLE_NAMES))
    images = find_images(data / "paintings/images")
    assert match_images(graph, images) == {name: name for name in images}
    assert len(json.loads(json.dumps(nx.node_link_data(graph, edges="edges")))["nodes"]) == len(graph) > len(images)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".json", ".jsonl", ".parquet"])
def test_art_graph_is_independent_of_the_table_format(data, tmp_path, suffix):
    original_tables = [read_table(data / "paintings" / f"{name}.csv")[:200] for name in TABLE_NAMES]
    for name, table in zip(TABLE_NAMES, original_tables, strict=True):
        reformatted_table = table.rename(columns=lambda header: header.replace("_", " ").title())
        path = tmp_path / (name + suffix)
        match suffix:
            case ".csv":
                reformatted_table = reformatted_table.replace(r"^(1\d{3})$", r"\1,0", regex=True)
                path.write_text("Our list\n\n" + reformatted_table.to_csv(index=False, sep=";") + ";;\n", "utf-8-sig")
            case ".xlsx":
                reformatted_table.to_excel(path, index=False, startrow=2)
            case ".parquet":
                reformatted_table.to_parquet(path)
            case _:
                reformatted_table.to_json(path, orient="records", lines=suffix == ".jsonl")
    assert nx.utils.graphs_equal(
        art_graph(*(tmp_path / (name + suffix) for name in TABLE_NAMES)), art_graph(*original_tables)
    )


@pytest.mark.parametrize(
    "credit",
    [{"artist": "LIND, Ada"}, {"Artist(s)": "ada-lind"}, {"artist": "17"}, {"artist name": "A. L.", "artist id": "17"}],
)
def test_art_graph_joins_a_credit_to_the_artists_table(credit):
    graph = art_graph(pd.DataFrame([{"id": "x"} | credit]), pd.DataFrame({"id": ["17"], "name": ["Ada Lind"]}))
    assert list(graph["x"]) == ["artist:17"]


def test_art_graph_warns_if_no_listed_artist_has_a_work():
    with pytest.warns(UserWarning, match="No work .* is by an artist of"):
        art_graph(pd.DataFrame({"id": ["x"], "artist": ["Bo"]}), pd.DataFrame({"artist": ["Ada"]}))


@pytest.mark.parametrize("column", ["file", "id"])
@pytest.mark.parametrize("root", ["/home/ada/", "C:\\Users\\ada\\", "\\\\server\\ada\\"])
def test_art_graph_does_not_name_an_untitled_work_by_its_path(column, root):
    graph = art_graph(pd.DataFrame({column: [root + "a/x.jpg", root + "b/x.jpg"]}))
    assert [name for _, name in graph.nodes(data="name")] == ["x", "x"]
    assert column == "id" or list(graph) == ["a/x", "b/x"]
    assert len(match_images(graph, make_image_paths("a/x.jpg", "b/x.jpg"))) == 2


@pytest.mark.parametrize("column", ["file", "id", "image id"])
@pytest.mark.parametrize(
    "roots",
    [
        ["/home/secret/art/"] * 2,
        ["C:\\Users\\secret\\", "D:\\secret\\scans\\"],
        ["/home/secret/", "/home/secret2/"],
        ["file:///Users/secret/", "\\\\secret\\share\\"],
    ],
)
def test_stored_and_exported_graphs_contain_no_local_directory(tmp_path, column, roots):
    paths = [roots[0] + "x.jpg", roots[1] + "y.jpg"]
    graph = art_graph(pd.DataFrame({"id": ["1", "2"], "link": paths, "artist": "Ada"} | {column: paths}))
    write_graphml(graph, tmp_path / "graph.graphml")
    write_neo4j(graph, tmp_path)
    write_store(tmp_path / "store", "test", 1, StoreContent({}, graph=graph))
    assert not [file for file in tmp_path.rglob("*.*") if b"secret" in file.read_bytes()]
    stored = read_store(tmp_path / "store", "test", 1).graph
    assert nx.utils.graphs_equal(stored, graph)
    assert match_images(stored, make_image_paths("y.jpg")) == {"y": list(graph)[-1]}


def test_match_images_uses_the_original_of_a_redacted_path():
    graph = build_graph(file=["/home/images/a/x.jpg", "/home/images/a/y.jpg"]).copy()
    assert match_images(graph, make_image_paths("a/x.jpg", "b/x.jpg", "b/y.jpg")) == {"a/x": "x"}


def test_match_paths_without_relocation_drops_no_directory():
    images = {name: name for name in ("images/a", "1/b", "2/b", "test/c")}
    assert match_paths({0: "a", 1: "all/2/b"}, images, allow_relocation=False) == {"images/a": 0, "2/b": 1}
    assert match_paths({0: "train/c"}, images, allow_relocation=False) == {}


@pytest.mark.parametrize(
    "table, expected_nodes",
    [
        ({"id": ["1", "2"]}, ["1", "1", "2"]),
        ({"file": ["001.png", "001.jpg", "002.jpg"]}, ["001.jpg", "001.png", "002"]),
        (None, ["001.jpg", "001.png", "002"]),
    ],
)
def test_match_images_handles_one_stem_in_two_formats(tmp_path, table, expected_nodes):
    for name in "001.jpg", "001.png", "002.jpg":
        (tmp_path / name).touch()
    images = find_images(tmp_path)
    graph = art_graph(build_directory_catalog(images, images.values()) if table is None else pd.DataFrame(table))
    assert list(match_images(graph, images).values()) == expected_nodes


@pytest.mark.parametrize(
    "directories, expected_artists",
    [
        (["2019", "2020", "2019-05", "20190501", "05.2019", "May 2019", "1990s", "2018-2019", "2019/05/01"], [""] * 9),
        (["scans", "Scans 2019", "New folder (2)", "2019-05 Paris", "batch_3/JPG"], [""] * 5),
        (["2019/Ada", "2020/Ada", "2020/Bo/old", "scans/Cy"], ["Ada", "Ada", "Bo", "Cy"]),
        (["Ada/2019", "Ada/2020"], ["Ada", "Ada"]),
        (["May", "Art Young", "1840-1926 Ada", "17"], ["May", "Art Young", "1840-1926 Ada", "17"]),
        (["0412", "1905", "7730"], ["0412", "1905", "7730"]),
    ],
)
def test_build_directory_catalog_ignores_dates_and_generic_words(directories, expected_artists):
    assert build_directory_catalog(f"{directory}/x" for directory in directories).artist.tolist() == expected_artists


def list_work_artists(graph):
    "Return the artist nodes of each work in `graph`."
    return [values_of(graph, node, "artist") for node, node_type in graph.nodes(data="type") if node_type == "painting"]


@pytest.mark.parametrize("header", ["artistId", "ConstituentID", "Artist ID"])
@pytest.mark.parametrize(
    "artist_columns", [None, ("id", "name"), ("ConstituentID", "DisplayName"), ("artist_id", "artist")]
)
def test_art_graph_keeps_homonyms_with_different_ids_apart(header, artist_columns):
    works = pd.DataFrame({"id": list("abc"), "artist": "Vale, Anna", header: ["2", "1.0", "2"]})
    rows = [["1", "Vale, Anna", 1718], ["2", "Vale, Anna", 1931]]
    artist_table = pd.DataFrame(rows, columns=[*artist_columns, "yearOfBirth"]) if artist_columns else None
    graph = art_graph(works, artist_table)
    assert list_work_artists(graph) == [["artist:2"], ["artist:1"], ["artist:2"]]
    assert graph.nodes["artist:2"]["name"] == "Vale, Anna" and len(graph) == 5
    assert artist_columns is None or graph.nodes["artist:2"]["birth_year"] == 1931
    assert find_artist(graph, 2) == find_artist(graph, "artist:2") == "artist:2"
    with pytest.raises(ValueError, match="2 artists match the name 'anna vale'"):
        find_artist(graph, "anna vale")


def test_art_graph_warns_of_a_homonym_without_an_id():
    with pytest.warns(UserWarning, match="could be artist 1 or 2"):
        graph = build_graph(id=list("abc"), artist="Anna Vale", artist_id=["1", "2", ""])
    assert list_work_artists(graph) == [["artist:1"], ["artist:2"], ["artist:anna vale"]]


def test_art_graph_joins_a_table_keyed_by_name_to_a_catalog_with_ids():
    works = pd.DataFrame({"id": list("ab"), "artist": ["Lind, Ada", "Bo Kim"], "artist_id": ["1", "2"]})
    graph = art_graph(works, pd.DataFrame({"id": ["2"], "artist": ["Ada Lind"], "born": [1840]}))
    assert dict(graph.nodes(data="birth_year")) == {"a": None, "artist:1": 1840, "b": None, "artist:2": None}


@pytest.mark.parametrize(
    "joint, ids",
    [("Ann Lee, Bo Kim", "1, 2"), ("Ann Lee|Bo Kim", "1|2"), ("Lee, Ann, Kim, Bo", "[1,2]"), ("Ann Lee; Bo Kim", "1")]
    + [(joint, "") for joint in ("Ann Lee, Bo Kim", "Ann Lee and Bo Kim", "Lee, Ann & Kim, Bo", "Ann Lee / Bo Kim")],
)
def test_art_graph_splits_a_joint_credit(joint, ids):
    graph = build_graph(id=list("abc"), artist=["Ann Lee", "Bo Kim", joint], ConstituentID=["1", "2", ids])
    assert list_work_artists(graph) == [["artist:1"], ["artist:2"], ["artist:1", "artist:2"]]
    if not ids:
        assert len(build_graph(id=list("abc"), artist=["Ann Lee", "Bo Kim", joint])) == 5


@pytest.mark.parametrize("name", ["Gilbert & George", "Ann Lee, the Younger", "Ann Lee, Jr.", "de Vale, Anna Maria"])
def test_art_graph_does_not_split_a_single_artist(name):
    assert list_work_artists(build_graph(id=["a", "b"], artist=["Ann Lee", name]))[1] == [f"artist:{name.casefold()}"]


def test_art_graph_ignores_placeholder_ids():
    graph = build_graph(id=list("abc"), artist=["Ann Lee", "Bo Kim", "Unidentified painter"], artist_id=["0", "0", "7"])
    assert list_work_artists(graph) == [["artist:ann lee"], ["artist:bo kim"], []]


def test_match_images_chooses_the_id_column_with_most_matches():
    graph = build_graph(AccessionNumber=["2", "N2", "3.1950"], ObjectID=["1", "2", "3"])
    assert match_images(graph, make_image_paths("1.jpg", "2.jpg")) == {"1": "1", "2": "2"}
    assert match_images(graph, make_image_paths("2.jpg", "N2.jpg", "3.1950.jpg")) == {
        "2": "1",
        "N2": "2",
        "3.1950": "3",
    }


def test_merge_art_graphs_equals_the_graph_of_the_combined_catalog(data):
    works, *other_tables = (read_table(data / "paintings" / f"{name}.csv")[:300] for name in TABLE_NAMES)
    merged_graph = merge_art_graphs(art_graph(works[:200], *other_tables), art_graph(works[150:]))
    expected_graph = art_graph(works, *other_tables)
    assert set(merged_graph.edges(keys=True)) == set(expected_graph.edges(keys=True)) and set(merged_graph) == set(
        expected_graph
    )
    assert dict(merged_graph.nodes(data="active_years")) == dict(expected_graph.nodes(data="active_years"))


def test_merge_art_graphs_keeps_distinct_artists_and_works_apart():
    first = build_graph(id=["1", "2"], file=["a.jpg", "b.jpg"], artist=["Anna Vale", "Bo Kim"], artist_id=["1", ""])
    second = build_graph(id=["1", "3"], file=["y.jpg", "z.jpg"], artist=["Anna Vale", "Kim, Bo"], artist_id=["2", "3"])
    merged_graph = merge_art_graphs(first, second)
    nodes = match_images(merged_graph, make_image_paths("a.jpg", "b.jpg", "y.jpg", "z.jpg")).values()
    assert [list(merged_graph[node]) for node in nodes] == [
        ["artist:1"],
        ["artist:bo kim"],
        ["artist:2"],
        ["artist:bo kim"],
    ]
    assert find_artist(merged_graph, "3") == "artist:bo kim"
    with pytest.raises(ValueError, match="could be any of artist:1, artist:2"):
        merge_art_graphs(merged_graph, build_graph(id=["9"], artist=["Anna Vale"]))
    with pytest.raises(ValueError, match="'1' is Anna Vale in the index, and Cy Moss"):
        merge_art_graphs(merged_graph, build_graph(id=["9"], artist=["Cy Moss"], artist_id=["1"]))


def test_remove_subgraph_leaves_no_trace_of_an_artist():
    works = pd.DataFrame(
        {"id": ["a", "b", "c"], "artist": ["Secret", "Secret|Bo", "Bo"], "tags": ["secret tag|sea", "", "sea"]}
    )
    artist_table = pd.DataFrame(
        {"artist": ["Secret", "Bo"], "born in": ["Secret bay", "Paris"], "teacher": ["", "Secret"]}
    )
    relations = pd.DataFrame({"source": ["Secret friend"], "relation": ["influenced"], "target": ["Secret"]})
    graph = art_graph(works, artist_table, relations)
    remaining_graph = remove_subgraph(graph, [find_artist(graph, "SECRET")])
    assert set(remaining_graph) == {"c", "artist:bo", "tag:sea", "location:paris"} and "a" in graph
    assert "secret" not in json.dumps(nx.node_link_data(remaining_graph, edges="edges")).casefold()


RELATIVE_PATHS = st.lists(st.sampled_from(["a", "b", "scans"]), min_size=1, max_size=3).map("/".join)


@given(st.sets(RELATIVE_PATHS, min_size=1, max_size=6))
def test_match_paths_joins_each_image_to_the_row_with_its_relative_path(image_ids):
    row_paths = {image_id: f"{image_id}.jpg" for image_id in image_ids}
    image_paths = make_image_paths(*row_paths.values())
    assert match_paths(row_paths, image_paths) == {image_id: image_id for image_id in image_ids}


@given(st.lists(st.tuples(st.sampled_from(["/home/secret/", "/home/secret2/", "C:/Users/secret/"]), RELATIVE_PATHS)))
def test_redact_paths_removes_home_directories_and_keeps_paths_distinct(path_parts):
    paths = [f"{root}{relative_path}.jpg" for root, relative_path in path_parts]
    redacted_paths = redact_paths(paths)
    assert not any("secret" in path or is_local_path(path) for path in redacted_paths)
    assert len(set(redacted_paths)) == len(set(paths))
    assert [get_original_path(path) for path in redacted_paths] == paths


def list_artist_names(graph):
    "Return the names of each work's artists."
    return [[graph.nodes[artist]["name"] for artist in artists] for artists in list_work_artists(graph)]


def create_files(directory, *names):
    "Create an empty file for each of `names`, and return the images of `directory`."
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return find_images(directory)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "row, expected_names",
    [
        ({"Artist": "Ann Lee|Heron Press|Bo Kim", "Artist Role": "Designer|Publisher|Engraver"}, ["Ann Lee", "Bo Kim"]),
        ({"artist": "Bo Kim; Ann Lee", "artist_id": "2; 1", "role": "sitter; "}, ["Ann Lee"]),
        ({"artist": "Bo Kim, Ann Lee", "role": "Previous attribution, Painter"}, ["Ann Lee"]),
        ({"artist": "Lee, Ann", "artistRole": "Artist, Publisher"}, ["Lee, Ann"]),
        ({"artist": "Lee, Ann", "artistRole": "attributed to"}, ["Lee, Ann"]),
        ({"artist": "Lee, Ann", "artistId": "1", "artistRole": "after"}, []),
        ({"ArtistDisplayName": "Ann Lee|Bo Kim", "ArtistRole": "Artist|Artist", "ArtistPrefix": "|After"}, ["Ann Lee"]),
        ({"artist": "Ann Lee (painter); Heron Press (publisher); Sitter: Bo Kim"}, ["Ann Lee"]),
        ({"artist": "Follower of Ann Lee"}, []),
        ({"artist": "Na|Nan|Unknown Fields|Unknown"}, ["Na", "Nan", "Unknown Fields"]),
        ({"creator": [{"artist_id": "p1", "full_name": "Ann Lee", "role": None}]}, ["Ann Lee"]),
        ({"creator": {"id": 4, "name": "Ann Lee"}}, ["Ann Lee"]),
        ({"artists": [{"name": "Ann Lee", "id": None}, {"name": "Bo Kim", "id": 2}]}, ["Ann Lee", "Bo Kim"]),
        ({"people": [{"personid": 2, "name": "Bo", "role": "Sitter"}, {"personid": 1, "name": "Ann"}]}, ["Ann"]),
        ({"creators": [{"description": "Ann Lee", "qualifier": "circle of", "role": "artist"}]}, []),
    ],
)
def test_art_graph_credits_only_makers(row, expected_names):
    assert list_artist_names(art_graph(pd.DataFrame([{"id": "x"} | row]))) == [expected_names]


def test_art_graph_credits_only_makers_with_one_row_per_person():
    graph = build_graph(id=["x", "x"], artist=["Bo Kim", "Ann Lee"], artist_id=["2", "1"], role=["donor", "artist"])
    assert list_work_artists(graph) == [["artist:1"]]


@pytest.mark.parametrize(
    "roles, expected_names", [("Artist|Herald", ["Ann"]), ("Herald", ["Ann", "Bo"]), ("Artist|Sitter|Artist", [])]
)
def test_art_graph_warns_of_roles_that_it_cannot_interpret(roles, expected_names):
    with pytest.warns(UserWarning, match="Check the catalogue's roles"):
        assert list_artist_names(build_graph(id=["x"], artist="Ann|Bo", role=roles)) == [expected_names]


@pytest.mark.parametrize(
    "paths, expected_artists",
    [
        (["img/20_ann lee/a", "img/3_ann lee style/b", "img/1_Bo McKim/c"], ["Ann Lee", "Ann Lee", "Bo McKim"]),
        (["img/20_ann lee/a", "reg/1_landscape/b"], ["Ann Lee", ""]),
        (["09_Ann/a", "10_Bo/b"], ["09_Ann", "10_Bo"]),
        (["00000/000000007", "00001/000010003", "3f/3fa9c01b77"], ["", "", ""]),
        (["Ann/00000/000000007", "Bo/00000/000000007"], ["Ann", "Bo"]),
        (["0412/0412_1", "7730/1", "ada/ada1"], ["0412", "7730", "ada"]),
        (["shard-0.tar/Ann/a", "shard-1.tar/Bo/b"], ["Ann", "Bo"]),
    ],
)
def test_build_directory_catalog_follows_the_conventions_of_training_tools(paths, expected_artists):
    assert build_directory_catalog(paths).artist.tolist() == expected_artists


def test_is_directory_graph_accepts_repeat_counts(tmp_path):
    create_files(tmp_path, "10_ann lee/a.png", "2_bo kim/b.png")
    assert is_directory_graph(folder_graph(tmp_path))


def test_match_images_joins_by_the_key_of_a_downloader():
    graph = build_graph(url=["https://example.org/7.jpg", "https://example.org/0.jpg"], key=["00000", "00001"])
    assert match_images(graph, make_image_paths("000/00001.jpg")) == {"000/00001": "00001"}


@pytest.mark.parametrize(
    "catalog_name, missing_files",
    [("train/metadata.csv", ["9.jpg"]), ("part_b/metadata.csv", ["9.jpg"]), ("part_b/labels.csv", [])],
)
def test_match_images_resolves_files_relative_to_the_catalog(tmp_path, catalog_name, missing_files):
    split = catalog_name.split("/")[0]
    images = create_files(tmp_path, f"{split}/0.jpg", f"{split}/0.png", "test/0.jpg", "test/9.jpg")
    pd.DataFrame({"file_name": ["0.jpg", "0.png", *missing_files]}).to_csv(tmp_path / catalog_name, index=False)
    graph = art_graph(tmp_path / catalog_name)
    expected = {f"{split}/0.jpg": "0.jpg", f"{split}/0.png": "0.png"}
    assert match_images(graph, images) == expected
    assert len(match_images(graph, {name: f"/copy/{name}" for name in ("0.jpg", "0.png")})) == 2
    stored_text = json.dumps(nx.node_link_data(graph, edges="edges"))
    assert tmp_path.name not in stored_text
    if split == "train":
        assert match_images(nx.node_link_graph(json.loads(stored_text), edges="edges"), images) == expected
