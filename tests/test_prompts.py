"Prompts as generators store them, and the mentions of names in them."

import json
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo

from fred_nb.art.comfyui import extract_workflow_prompt
from fred_nb.art.graph import art_graph
from fred_nb.art.images import find_images
from fred_nb.art.prompts import find_prompt_mentions, read_prompts

PROMPT = "a café,\nby Éva Roy"
PARAMETERS = f"{PROMPT}\nNegative prompt: Bo Kim,\nblurry\nSteps: 20, Sampler: Euler a, Seed: 1"
SDXL_WORKFLOW = {
    "1": {"class_type": "CLIPTextEncode", "inputs": {"text": "Bo Kim", "clip": ["8", 1]}},
    "2": {"class_type": "CLIPTextEncodeSDXL", "inputs": {"text_g": ["3", 0], "text_l": PROMPT, "clip": ["8", 1]}},
    "3": {"class_type": "PrimitiveString", "inputs": {"value": PROMPT}},
    "4": {"class_type": "ControlNetApplyAdvanced", "inputs": {"positive": ["2", 0], "negative": ["1", 0]}},
    "5": {"class_type": "KSampler", "inputs": {"positive": ["4", 0], "negative": ["4", 1], "model": ["8", 0]}},
    "6": {"class_type": "CLIPTextEncode", "inputs": {"text": "not connected"}},
    "8": {"class_type": "LoraTagLoader", "inputs": {"text": "<lora:x>"}},
}
FLUX_WORKFLOW = {
    "1": {"class_type": "BasicGuider", "inputs": {"conditioning": ["2", 0]}},
    "2": {"class_type": "FluxGuidance", "inputs": {"conditioning": ["3", 0]}},
    "3": {"class_type": "CLIPTextEncode", "inputs": {"text": PROMPT, "text_loop": ["2", 0]}},
}
IMAGE = Image.new("RGB", (8, 8))


def make_png_options(key, text, **other_texts):
    "Return the suffix and the `Image.save` options for a PNG with text chunks."
    info = PngInfo()
    for name, value in ({key: text} | other_texts).items():
        info.add_text(name, value)
    return ".png", {"pnginfo": info}


def make_exif_options(suffix, comment=None, model=None):
    "Return `suffix` and the `Image.save` options for the EXIF tags UserComment and Model."
    tags = Image.Exif()
    tags[ExifTags.Base.Model] = model or "A camera"
    tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.UserComment] = comment or b""
    return suffix, {"exif": tags.tobytes()}


@pytest.mark.parametrize(
    "suffix, options",
    [
        make_png_options("parameters", PARAMETERS),
        make_png_options("parameters", f"{PROMPT}\nSteps: 20, Seed: 1"),
        make_png_options("parameters", json.dumps({"negative_prompt": "Bo Kim", "prompt": PROMPT})),
        make_png_options("prompt", json.dumps(SDXL_WORKFLOW)),
        make_png_options("prompt", json.dumps(FLUX_WORKFLOW)),
        make_exif_options(".jpg", b"UNICODE\0" + PARAMETERS.encode("utf-16-be")),
        make_exif_options(".jpg", b"UNICODE\0" + PARAMETERS.encode("utf-16-le")),
        make_exif_options(".webp", b"UNICODE\0" + PARAMETERS.encode("utf-16-be")),
        make_exif_options(".webp", model="prompt:" + json.dumps(SDXL_WORKFLOW)),
        make_exif_options(".jpg", json.dumps({"prompt": PROMPT, "negative_prompt": "Bo Kim"})),
        make_exif_options(".webp", model=json.dumps({"Prompt": PROMPT, "Negative Prompt": "Bo Kim"})),
        make_png_options("Description", PROMPT, Software="NovelAI", Comment='{"uc": "Bo Kim"}'),
        make_png_options("Comment", json.dumps({"prompt": PROMPT, "uc": "Bo Kim"})),
        make_png_options("Description", f"{PROMPT} Job ID: 1f"),
        (".jpg", {"xmp": f"<x><description><li>{PROMPT} Job ID: 1f</li></description></x>".encode()}),
        make_png_options("Dream", f'"{PROMPT} [Bo Kim]" -s 50 -S 1'),
        make_png_options("sd-metadata", json.dumps({"image": {"prompt": f"[Bo Kim] {PROMPT}"}})),
        make_png_options(
            "sd-metadata", json.dumps({"image": {"prompt": [{"prompt": PROMPT}, {"prompt": "Bo", "weight": -1}]}})
        ),
    ],
)
def test_read_prompts_extracts_only_the_positive_prompt_from_metadata(tmp_path, suffix, options):
    IMAGE.save(tmp_path / f"a{suffix}", **options)
    assert read_prompts(find_images(tmp_path)) == {"a": PROMPT}


@pytest.mark.parametrize(
    "suffix, options",
    [
        make_exif_options(".jpg", b"ASCII\0\0\0A visit to Bo Kim"),
        make_png_options("parameters", "Negative prompt: Bo Kim\nSteps: 20, Seed: 1"),
        make_png_options("prompt", json.dumps(SDXL_WORKFLOW)[:100]),
        make_png_options("prompt", '{"a":' * 100_000),
        make_png_options("Description", "A visit to Bo Kim", Comment="Bo Kim's studio"),
        (".png", {}),
    ],
)
def test_read_prompts_ignores_unrelated_and_corrupt_metadata(tmp_path, suffix, options):
    IMAGE.save(tmp_path / f"a{suffix}", **options)
    (tmp_path / "broken.png").write_text("?")
    assert read_prompts(find_images(tmp_path)) == {}


@pytest.mark.parametrize(
    "name, text",
    [
        ("may/a.txt", PARAMETERS),
        ("may/a.caption", PROMPT),
        ("may/a.txt", f"Prompt: {PROMPT}\nSeed: 1\nLoRA model: bo_kim\nNegative Prompt: Bo Kim\n"),
        ("may/a.PNG.TXT", PROMPT + "\n"),
        ("may/a.json", json.dumps({"prompt": PROMPT, "negative_prompt": "Bo Kim"})),
        ("may/a.json", json.dumps({"prompt": SDXL_WORKFLOW})),
        ("metadata.jsonl", json.dumps({"file_name": "may/a.png", "text": PROMPT})),
        ("may/metadata.csv", f'file_name;negative prompt;Prompt\na.png;Bo Kim;"{PROMPT}"'),
    ],
)
def test_read_prompts_reads_sidecars_and_metadata_tables(tmp_path, name, text):
    for directory in "may", "june":
        (tmp_path / directory).mkdir()
        IMAGE.save(tmp_path / directory / "a.png")
    (tmp_path / name).write_text(text, "utf-8")
    assert read_prompts(find_images(tmp_path)) == {"may/a": PROMPT}


def test_read_prompts_finds_text_behind_the_pixels(tmp_path):
    IMAGE.save(tmp_path / "a.png", **make_png_options("parameters", PARAMETERS)[1])
    png = (tmp_path / "a.png").read_bytes()
    text_start, pixels_start, end_start = (png.index(name) - 4 for name in (b"tEXt", b"IDAT", b"IEND"))
    reordered = png[:text_start] + png[pixels_start:end_start] + png[text_start:pixels_start] + png[end_start:]
    (tmp_path / "a.png").write_bytes(reordered)
    assert read_prompts(find_images(tmp_path)) == {"a": PROMPT}


def make_node(class_type, **inputs):
    "Return a ComfyUI node."
    return {"class_type": class_type, "inputs": inputs}


BASE_WORKFLOW = {
    "ada": make_node("PrimitiveString", value="Ada"),
    "bo": make_node("PrimitiveString", value="Bo"),
    "off": make_node("PrimitiveBoolean", value=False),
    "positive": make_node("CLIPTextEncode", text=["text", 0]),
    "negative": make_node("CLIPTextEncode", text="Cy"),
    "image": make_node("KSampler", positive=["positive", 0], negative=["negative", 0]),
    "unused": make_node("KSampler", positive=["negative", 0]),
    "save": make_node("SaveImage", images=["image", 0]),
}


@pytest.mark.parametrize(
    "nodes, expected",
    [
        ({"text": make_node("PreviewAny", source=["ada", 0], preview_text="Bo")}, "Ada"),
        ({"text": make_node("ShowText|pysssss", text=["ada", 0], text_0="Bo")}, "Ada"),
        ({"text": make_node("ComfySwitchNode", switch=True, on_false=["bo", 0], on_true=["ada", 0])}, "Ada"),
        ({"text": make_node("ComfySwitchNode", switch=["off", 0], on_false=["ada", 0], on_true=["bo", 0])}, "Ada"),
        ({"text": make_node("ImpactSwitch", select=2, input1=["bo", 0], input2=["ada", 0])}, "Ada"),
        ({"text": make_node("TextRandomLine", text="Ada\nBo", seed=3)}, ""),
        ({"text": make_node("StringConcatenate", string_b=["ada", 0], string_a="not", delimiter=" ")}, "not Ada"),
        ({"text": make_node("StringReplace", string="by Bo", find=["bo", 0], replace=["ada", 0])}, "by Ada"),
        ({"text": make_node("RegexReplace", string="by Bo", regex_pattern="B.", replace="Ada")}, ""),
        ({"text": make_node("ChatModel", prompt=["ada", 0], system_prompt="Bo")}, "Ada"),
        ({"text": make_node("StringConcatenate", string_a=["text", 0], string_b="Ada")}, "Ada"),
        ({"positive": make_node("CLIPTextEncodeLumina2", system_prompt="Bo", user_prompt="Ada")}, "Ada"),
        ({"positive": make_node("StringReplace", string="Bo", find="Bo", replace="Ada")}, "Ada"),
        ({"positive": make_node("ConditioningZeroOut", conditioning=["negative", 0])}, ""),
        ({"image": make_node("Service", **{"model.prompt": "Ada", "model.negative_prompt": "Bo"})}, "Ada"),
        ({"image": make_node("DrawText", text="Bo")}, ""),
        (
            {
                "text": make_node("PrimitiveString", value="Ada"),
                "image": make_node("DualCFGGuider", cond1=["positive", 0], cond2=["negative", 0]),
            },
            "Ada",
        ),
    ],
)
def test_extract_workflow_prompt_evaluates_only_the_text_that_was_used(nodes, expected):
    assert extract_workflow_prompt(BASE_WORKFLOW | nodes) == expected


def test_extract_workflow_prompt_bounds_repeated_concatenation():
    nodes = {
        str(n): make_node("StringConcatenate", string_a=[str(n + 1), 0], string_b=[str(n + 1), 0]) for n in range(60)
    }
    nodes |= {"60": make_node("PrimitiveString", value="Ada"), "text": make_node("PreviewAny", source=["0", 0])}
    assert extract_workflow_prompt(BASE_WORKFLOW | nodes) == ""


def test_read_prompts_accepts_mappings_sequences_and_tables(tmp_path):
    images = {"a": tmp_path / "a.png", "b": None}
    table = pd.DataFrame({"file": ["A.png"], "prompt": ["sea"]})
    table.to_csv(tmp_path / "p.csv")
    for prompts in {"a": "sea"}, {"a.png": "sea"}, pd.Series(["sea", None]), ["sea", ""], table, tmp_path / "p.csv":
        assert read_prompts(images, prompts) == {"a": "sea"}
    assert read_prompts(dict.fromkeys("10"), pd.Series(["zero", "one"])) == {"1": "one", "0": "zero"}
    for prompts, expected_message in (
        (["sea"], "1 prompts for 2"),
        ({"z": "sea"}, "No prompt is for"),
        (pd.Series(["x", "y"]), "from 0"),
    ):
        with pytest.raises(ValueError, match=expected_message):
            read_prompts(dict.fromkeys("12"), prompts)


ARTIST_NAMES = ["Paul Cézanne", "Gogh, Vincent van", "Frederic Church", "Pierre-Auguste Renoir", "Titian", "Mist"]
ARTIST_NAMES += ["Hans Holbein the Elder", "Hans Holbein the Younger", "Anna Vale", "Anna Vale", "J. M. W. Turner"]
GRAPH = art_graph(
    pd.DataFrame({"id": range(len(ARTIST_NAMES)), "artist": ARTIST_NAMES, "artist_id": range(1, len(ARTIST_NAMES) + 1)})
)


@pytest.mark.parametrize(
    "prompt, expected_ids",
    [
        ("pears by PAUL CEZANNE and Cézanne, Paul", [1]),
        ("(vincent_van_gogh:1.2), cezanne's pears", [2, 1]),
        ("a field, Van Gogh style", [2]),
        ("Church by a river, a page turner, morning mist, lit by church candles", []),
        ("a valley by Church, in the style of Mist", [3, 6]),
        ("a valley by Church Street", []),
        ("a film by Jean Renoir, jean renoir, a street in Renoir", []),
        ("pears in cezanne style, à la Renoir", [1, 4]),
        ("Paris, Renoir, auguste renoir", [4]),
        ("Titian, not titianesque or cezannes", [5]),
        ("Hans Holbein, the Younger", [8]),
        ("Hans Holbein, or holbein, or Anna Vale", []),
        ("a storm by J.M.W. Turner", [11]),
    ],
)
def test_find_prompt_mentions_returns_the_mentioned_artists(prompt, expected_ids):
    assert find_prompt_mentions({"t": prompt}, GRAPH).values.tolist() == [
        ["t", f"artist:{artist_id}"] for artist_id in expected_ids
    ]


def test_find_prompt_mentions_returns_no_rows_without_a_graph():
    assert find_prompt_mentions({"t": "Titian"}, None).to_dict("list") == {"target": [], "node": []}


NAMES = [
    "Katsushika Hokusai",
    "Claude Monet",
    "Edgar Degas",
    "Arthur Verona",
    "Nicolae Vermont",
    "Guy Rose",
    "Hiroshige",
]
NAMES += ["Pietro da Cortona", "Thomas Gainsborough", "Rembrandt", "Caravaggio", "Henri Martin", "Henri Rousseau"]
NAMES += [
    "David Teniers the Younger",
    "Vincent van Gogh",
    "Le Nain brothers",
    "Hubert Robert",
    "Robert Onderdonk",
    "Nan",
]
NAMES_GRAPH = art_graph(pd.DataFrame({"id": range(len(NAMES)), "artist": NAMES}))


def list_mentioned_names(prompt, graph=NAMES_GRAPH):
    "Return the names of the artists that `prompt` mentions."
    return [graph.nodes[node]["name"] for node in find_prompt_mentions({"t": prompt}, graph)["node"]]


@pytest.mark.parametrize(
    "prompt",
    [
        "waves by Hokusai, (Claude Monet:-1.2)",
        "waves by Hokusai, ((Monet), (Degas:1.1), fog: -.5), (Rembrandt:0)",
        "(Hokusai:0.5), (Claude Monet)-1",
        "waves by Hokusai <lora:claude_monet:-1> <lora:edgar_degas:0.0>",
        "waves by Hokusai AND lilies, Claude Monet, fog :-0.4",
        "waves by Hokusai, Claude Monet:-1",
        "waves --no Claude Monet, Degas --v 7 by Hokusai",
        "waves by Hokusai —no Claude Monet",
        "waves by Hokusai::2 lilies, Claude Monet::-0.5",
        "Claude Monet::-0.5 waves by Hokusai::2",
        "-1.5::Claude Monet, Degas::, 1.2::Hokusai::",
        "waves by Hokusai ### Claude Monet",
        "waves by Hokusai. Negative prompt: fog, Claude Monet",
        '{"style": "Hokusai", "negative_prompt": ["fog", "Claude Monet"]}',
        "waves, [Claude Monet:Hokusai:0]",
        "waves, [Hokusai:Claude Monet:1.0]",
        "{waves by Hokusai|a hill by Hokusai}, {Claude Monet|Degas}",
        "waves by Hokusai, not Claude Monet",
        "waves by Hokusai, NOT in the style of Claude Monet, Degas or Rembrandt",
        "not by Claude Monet, by Hokusai",
        "not by Greg Smithers or Claude Monet but by Hokusai",
        "waves by Hokusai rather than by Claude Monet",
        "waves by Hokusai instead of Monet",
        "waves by Hokusai without any Claude Monet influence",
        "Don't make the sky look like Claude Monet. Use the style of Hokusai",
        "Hokusai. Avoid: Claude Monet, Degas",
        "Hokusai, neither Claude Monet nor Degas",
        "Hokusai, anti-Monet, Degas-free",
        "a man without a hat by Hokusai",
        "a man who does not smile by Hokusai",
        "Hokusai, anything but Claude Monet, in a style different from Degas",
        "Hokusai, -Claude Monet",
        "a never-ending road in the style of Hokusai",
        "remove the hat and paint it in the style of Hokusai",
        "no humans, Hokusai",
        "forget-me-not by Hokusai",
        "waves at 10:00 by Hokusai --ar 16:9 --s 0",
        "not only waves in the style of Hokusai",
    ],
)
def test_find_prompt_mentions_ignores_negated_names(prompt):
    assert list_mentioned_names(prompt) == ["Katsushika Hokusai"]


@pytest.mark.parametrize(
    "prompt",
    [
        "a street, Verona, Italy",
        "Vermont, autumn, a Vermont painting, in the style of Vermont",
        "a villa by Verona, a farm by Vermont's lakes",
        "Cortona, Tuscany, a Gainsborough street, a view of Caravaggio",
        "portrait of Arthur, Verona",
        "a guy rose from the sea",
        "a guy, rose in hand, a rose, guy in a hat",
        "a portrait, Rembrandt lighting",
        "by Rembrandt Peale, by Polidoro da Caravaggio",
        "the Claude Monet Museum, rue Edgar Degas",
        "by David Teniers the Elder, by Hiroshige II",
        "by Theo van Gogh",
        "two brothers, by Robert",
        "a nan and her cat",
    ],
)
def test_find_prompt_mentions_ignores_places_and_doubtful_names(prompt):
    assert list_mentioned_names(prompt) == []


@pytest.mark.parametrize(
    "prompt, expected_names",
    [
        ("Verona by Nicolae Vermont", ["Nicolae Vermont"]),
        ("a park by Gainsborough, painted by Verona", ["Thomas Gainsborough", "Arthur Verona"]),
        ("by Greg Martin, Henri Rousseau", ["Henri Rousseau"]),
        ("Caravaggio, by Utagawa Hiroshige, Rembrandt van Rijn", ["Caravaggio", "Hiroshige", "Rembrandt"]),
        ("a guy rose painting, by Nan", ["Guy Rose", "Nan"]),
        ("[Monet|Degas], <lora:guy_rose:0.8>", ["Claude Monet", "Edgar Degas", "Guy Rose"]),
        ("by Monet and Degas, in Hokusai's style", ["Claude Monet", "Edgar Degas", "Katsushika Hokusai"]),
    ],
)
def test_find_prompt_mentions_keeps_unambiguous_names(prompt, expected_names):
    assert list_mentioned_names(prompt) == expected_names


@given(st.text("ab ,.:-01()[]{}|<>\\\n", max_size=30))
def test_find_prompt_mentions_never_counts_a_negative_prompt(text):
    assert list_mentioned_names(f"{text}\nNegative prompt: {text} by Claude Monet") == []


@pytest.fixture(scope="module")
def paintings_graph(data):
    return art_graph(data / "paintings/paintings.csv", data / "paintings/artists.csv")


@pytest.mark.parametrize(
    "template, is_mention",
    [
        ("{}", True),
        ("a house by {}", True),
        ("A Dog In The Style Of {} At Dusk", True),
        ("no people, {}, oil on canvas", True),
        ("a ({}:1.2) painting --no text", True),
        ("a {} painting", True),
        ("a house, not by {}", False),
        ("a house, ({}:-1)", False),
    ],
)
@pytest.mark.parametrize("transform", [str, str.lower, str.upper, lambda name: re.sub(r"[ .-]+", "_", name)])
def test_find_prompt_mentions_is_exact_for_every_real_artist(paintings_graph, template, is_mention, transform):
    artists = {artist for _, artist, relation in paintings_graph.edges(keys=True) if relation == "CREATED_BY"}
    prompts = {artist: template.format(transform(paintings_graph.nodes[artist]["name"])) for artist in artists}
    mentions = set(map(tuple, find_prompt_mentions(prompts, paintings_graph).values))
    assert len(artists) == 252
    assert mentions == {(artist, artist) for artist in artists if is_mention}


def test_read_prompts_names_only_the_requested_artist_in_each_reference_file(data):
    directory = data.parent / "cases/providers/prompts"
    if not directory.is_dir():
        pytest.skip("needs the reference prompts beside FRED_DATA")
    images = find_images(directory)
    prompts = read_prompts(images)
    names = {image_id: list_mentioned_names(prompts.get(image_id, "")) for image_id in images}
    assert names == {image_id: ["Katsushika Hokusai"] for image_id in images}
