"Users' tables: each way of saving one reads the same, or is refused with the cause."

import csv
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fred_nb.plumbing.tables import format_cell, read_table, split_cell_values, write_csv
from fred_nb.weather.events import read_events

CLEAN = pd.DataFrame(
    {
        "id": ["007", "12e4", "NA"],
        "file_name": ["a.jpg", "é/b.jpg", "c, d; e.jpg"],
        "title": ['The "Swan"', "two\nlines", "None"],
        "year": ["1905", "", "1650"],
    }
)
UNTIDY = CLEAN.set_axis([" ID", "File Name", "TITLE ", "Year"], axis=1)
TYPED = CLEAN.assign(year=[1905, None, 1650])


def write_workbook_with_title(path):
    with pd.ExcelWriter(path) as workbook:
        pd.DataFrame().to_excel(workbook, sheet_name="empty")
        TYPED.to_excel(workbook, sheet_name="works", index=False, startrow=3, startcol=1)
        workbook.sheets["works"]["A1"] = "Our works"


WRITERS = {
    "plain.csv": lambda path: CLEAN.to_csv(path, index=False),
    "semicolons.CSV": lambda path: UNTIDY.to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
    "tabs.tsv": lambda path: CLEAN.to_csv(path, index=False, sep="\t"),
    "unicode.txt": lambda path: CLEAN.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "mac.csv": lambda path: CLEAN.to_csv(path, index=False, lineterminator="\r", quoting=csv.QUOTE_ALL),
    "titled.csv": lambda path: path.write_text("Works,,,\n,,,\n" + CLEAN.to_csv(index=False) + ",,,\n\n", "utf-8"),
    "excel.csv": lambda path: CLEAN.to_csv(path, index=False, sep=";", encoding="cp1252"),
    "commented.csv": lambda path: path.write_text(
        '# 5" of, id, a, b\n#\n' * 40 + "\n# x\n" + CLEAN.to_csv(index=False), "utf-8"
    ),
    "marked.csv": lambda path: path.write_text("# Our works\n# " + CLEAN.to_csv(index=False), "utf-8"),
    "hinted.csv": lambda path: path.write_text("sep=;\n" + CLEAN.to_csv(index=False, sep=";"), "utf-8"),
    "book.xlsx": write_workbook_with_title,
    "records.json": lambda path: TYPED.to_json(path, orient="records", indent=1),
    "columns.json": lambda path: TYPED.to_json(path),
    "split.json": lambda path: TYPED.to_json(path, orient="split"),
    "table.json": lambda path: TYPED.to_json(path, orient="table", index=False),
    "by_id.json": lambda path: TYPED.set_index("id").to_json(path, orient="index"),
    "lines.json": lambda path: TYPED.to_json(path, orient="records", lines=True),
    "metadata.jsonl": lambda path: TYPED.to_json(path, orient="records", lines=True),
    "indexed.parquet": lambda path: TYPED.set_index("id").to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("expect", [(), ("id", "title")])
def test_read_table_gives_same_frame_for_every_format(tmp_path, name, expect):
    WRITERS[name](tmp_path / name)
    assert read_table(tmp_path / name, expect).to_dict("list") == CLEAN.to_dict("list")


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.csv", b"PK\x03\x04\0\0", "not plain text"),
        ("a.txt", b"# mm\nday a b\n1 2 3\n2 4\n3 5 6\n", "row 4 has fewer cells"),
        ("a.csv", b"", "empty"),
        ("a.csv", b'file,title\na.jpg,"Dawn\nb.jpg,Dusk\n', "quotation mark"),
        ("a.csv", b"file,title,artist,year\na,Dusk,Bo,\nb,Dawn, with boats,Ada,", "row 3 has more cells"),
        ("a.csv", b"file,Artist,artist\na,b,c", "both called 'artist'"),
        ("a.json", b"[1, 2]", "not a list of records"),
        ("a.json", b"[{", "line 1"),
        ("a.xlsx", b"file\na.jpg", "not a zip file"),
        ("a.parquet", b"file\na.jpg", "Parquet"),
        ("a.xls", b"", "Save it as .xlsx"),
    ],
)
def test_read_table_error_names_file_and_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read_table(tmp_path / name)


@pytest.mark.parametrize(
    "text, expected",
    [
        (
            "date rain\n 19821201    0.0 \n19821202\n19821203 1.5",
            {"date": ["19821201", "19821202", "19821203"], "rain": ["0.0", "", "1.5"]},
        ),
        ("# date  rain\n1982-12-01  0,4\n", {"date": ["1982-12-01"], "rain": ["0,4"]}),
        ('file artist\na.jpg "Ann Lee"\n', {"file": ["a.jpg"], "artist": ["Ann Lee"]}),
        ("File name\nscan 1\nscan 2\n", {"file_name": ["scan 1", "scan 2"]}),
        ("Our painters\nAnn Lee\nBo Kim\n", {"our_painters": ["Ann Lee", "Bo Kim"]}),
        ("Rain gauge\nday,mm\n1982-12-01 00:00,4\n", {"day": ["1982-12-01 00:00"], "mm": ["4"]}),
        ("#,title\n#1,Dawn\n", {"unnamed_0": ["#1"], "title": ["Dawn"]}),
        ("# made by hand, today\nday,mm\n1,2\n", {"day": ["1"], "mm": ["2"]}),
    ],
)
def test_read_table_parses_spaces_and_comments(tmp_path, text, expected):
    (tmp_path / "a.txt").write_text(text)
    assert read_table(tmp_path / "a.txt", ["file", "file_name", "artist"]).to_dict("list") == expected


def test_write_csv_keeps_previous_file_on_full_disk(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    expected = write_csv(CLEAN, tmp_path / "out.csv").read_bytes()
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_csv(CLEAN[:1], tmp_path / "out.csv")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [expected]


def test_read_table_keeps_long_integer_ids_beside_missing_values(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"id": 2**60 + 1, "by": {"name": "Ada"}}, {"tags": ["a", "b"]}]))
    assert read_table(tmp_path / "a.json").to_dict("list") == {
        "id": [str(2**60 + 1), ""],
        "by_name": ["Ada", ""],
        "tags": ["", "a|b"],
    }


def test_read_table_finds_single_column_header_by_expected_name(tmp_path):
    (tmp_path / "a.csv").write_text("My works, all of them\nFile\na.jpg\n")
    assert read_table(tmp_path / "a.csv", ["file"]).to_dict("list") == {"file": ["a.jpg"]}


@given(st.lists(st.text('=+-@ \t\r\n;,"aé', max_size=6), min_size=1, max_size=5))
def test_write_csv_escapes_formulas_and_round_trips(tmp_path, titles):
    path = write_csv(pd.DataFrame({"score": -0.5, "title": titles}), tmp_path / "out.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))[1:]
    assert all(score == "-0.5" and not title.lstrip().startswith(tuple("=+-@")) for score, title in rows)
    assert read_table(path, ["title"]).title.tolist() == [format_cell(title) for title in titles]


def test_write_csv_keeps_header_of_empty_frame(tmp_path):
    assert write_csv(CLEAN[:0], tmp_path / "out.csv").read_text() == "id,file_name,title,year\n"


def test_read_table_repeats_merged_cell_in_each_row(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        pd.DataFrame({"artist": ["Ada", "", ""], "file": list("abc")}).to_excel(workbook, index=False)
        workbook.sheets["Sheet1"].merge_cells("A2:A3")
    assert read_table(tmp_path / "a.xlsx").artist.tolist() == ["Ada", "Ada", ""]


def test_read_table_gives_paths_of_parquet_images(tmp_path):
    pd.DataFrame({"image": [{"bytes": b"\xff\xd8", "path": "a.jpg"}]}).to_parquet(tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet").image.tolist() == ["a.jpg"]


@pytest.mark.parametrize("name", ["semicolons.csv", "titled.xlsx", "lines.jsonl"])
def test_read_events_is_independent_of_file_format(data, tmp_path, name):
    records = json.loads((data / "floods/filtered_floods_full_date.json").read_bytes())[:200]
    (tmp_path / "clean.json").write_text(json.dumps(records))
    frame = pd.json_normalize(records).drop(columns="description").rename(columns=str.upper)
    path = tmp_path / name
    match path.suffix:
        case ".csv":
            frame.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig")
        case ".xlsx":
            frame.to_excel(path, index=False, startrow=2)
        case _:
            frame.to_json(path, orient="records", lines=True)
    pd.testing.assert_frame_equal(read_events(path), read_events(tmp_path / "clean.json"))


def test_read_table_does_not_split_timestamps_at_spaces(tmp_path):
    (tmp_path / "gauge.csv").write_text("time,rain\n2013-06-02 09:00,1.5\n2013-06-03 09:00,0.0\n")
    assert read_table(tmp_path / "gauge.csv", ["time"])["rain"].tolist() == ["1.5", "0.0"]


@pytest.mark.parametrize(
    "encoding, names",
    [
        ("cp1252", ["Éva Sørensen", "João Muñoz", "Ann’s m³"]),
        ("cp1252", ["m³/s"]),
        (
            "cp1250",
            [
                "Stanisław Żółkiewski",
                "Małgorzata Wyspiańska",
                "Łąka o świcie",
                "Śnieg w górach",
                "Dziewczęta nad rzeką",
            ],
        ),
        ("cp1251", ["Анна Петрова", "Утро на реке"]),
        ("cp1253", ["Ελένη Παπαδοπούλου", "Το λιμάνι"]),
        ("cp932", ["山田花子", "港の朝の風景"]),
    ],
)
def test_read_table_decodes_legacy_code_pages(tmp_path, encoding, names):
    pd.DataFrame({"id": range(len(names)), "name": names}).to_csv(tmp_path / "a.csv", index=False, encoding=encoding)
    assert read_table(tmp_path / "a.csv").name.tolist() == names


def test_read_table_refuses_an_ambiguous_encoding(tmp_path):
    (tmp_path / "a.csv").write_text("id,name\n1,Slavíček\n", "cp852")
    with pytest.raises(ValueError, match="a.csv.*encoding.*CSV UTF-8"):
        read_table(tmp_path / "a.csv")


@pytest.mark.parametrize("suffix", [".json", ".parquet"])
def test_read_table_turns_nested_records_into_parallel_lists(tmp_path, suffix):
    people = [{"name": "Ada", "role": None}, {"name": "Bo", "role": "sitter"}]
    frame, path = pd.DataFrame({"id": ["a", "b"], "by": [people, []]}), tmp_path / f"a{suffix}"
    frame.to_parquet(path) if suffix == ".parquet" else frame.to_json(path, orient="records")
    assert read_table(path).values.tolist() == [["a", "Ada|Bo", "Ada|Bo", "|sitter"], ["b", "", "", ""]]


def test_split_cell_values_tells_names_from_placeholders():
    names = ["Na", "Nan", "Unknown Fields", "unknown-fields", "Anonymous Bosch", "Nan Lee"]
    placeholders = ["NA", "NaN", "nan", "Unknown", "Unknown Artist", "unknown_photographer", "Anonymous, French"]
    placeholders += ["Unknown (Dutch)", "Anonymous Italian", "Unknown 17th century", "Artist unknown"]
    assert split_cell_values("|".join(names + placeholders)) == names


def test_read_table_warns_if_western_text_could_be_in_another_code_page(tmp_path):
    (tmp_path / "a.csv").write_text("id,name\n1,europæisk\n", "cp1252")
    with pytest.warns(UserWarning, match="a.csv as Western text"):
        assert read_table(tmp_path / "a.csv").name.tolist() == ["europæisk"]
