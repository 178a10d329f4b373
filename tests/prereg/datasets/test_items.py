"""Items from files as people save them."""

import csv
import datetime
import gzip
import json
import lzma
import pickle
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from depthwall.errors import DepthwallError
from prereg import scorers
from prereg.datasets import readers
from prereg.datasets.items import read_items

CLEAN_CSV = 'id,question,answer,level\n007,"Zoë has 2, or 3?",5,NA\n008,What is {x}?,1.50,hard\n'
ROWS = [
    {"id": "007", "question": "Zoë has 2, or 3?", "answer": "5", "level": "NA"},
    {"id": "008", "question": "What is {x}?", "answer": "1.50", "level": "hard"},
]
NUMBERED_CSV = "task,score\n" + "".join(f"{number},{number % 2}\n" for number in range(12))
SEMICOLON_CSV = "id;question;answer;level\n007;Zoë has 2, or 3?;5;NA\n008;What is {x}?;1.50;hard\n"


def snapshot_items(items):
    return [(item.id, item.fingerprint, item.cells, item.columns) for item in items]


def test_csv_cells_remain_text(read_file):
    items = read_file(CLEAN_CSV)
    assert [item.cells for item in items] == ROWS
    assert [item.id for item in items] == ["007", "008"]
    assert snapshot_items(pickle.loads(pickle.dumps(items))) == snapshot_items(items)


FILE_VARIANTS = {
    "excel.csv": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "mac.CSV": unicodedata.normalize("NFD", CLEAN_CSV).replace("\n", "\r"),
    "semicolons.csv": SEMICOLON_CSV,
    "declared.csv": "sep=|\n" + SEMICOLON_CSV.replace(";", "|"),
    "tabs.tsv": SEMICOLON_CSV.replace(";", "\t"),
    "spaces.csv": SEMICOLON_CSV.replace(";", " ; "),
    "padded.csv": "\n" + CLEAN_CSV.replace("\n", ",,\n,,,,,\n  \n"),
    "pandas.csv": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN_CSV.splitlines())),
    "cp1252.csv": CLEAN_CSV.encode("cp1252"),
    "utf16.txt": SEMICOLON_CSV.replace(";", "\t").encode("utf-16"),
    "utf16_without_bom.csv": CLEAN_CSV.encode("utf-16-le"),
    "title.csv": "My sums\n\n" + CLEAN_CSV,
    "padded_title.csv": "My sums,,,\nExported:,2026-06-01,,\n,,,\n" + CLEAN_CSV,
    "wide_title.csv": "Model:,small,run 2,\n" + CLEAN_CSV,
    "comma_in_title.csv": "Sums, June\n" + SEMICOLON_CSV,
    "title.tsv": "My sums\n" + SEMICOLON_CSV.replace(";", "\t"),
    "items.jsonl.gz": gzip.compress("\n".join(map(json.dumps, ROWS)).encode()),
    "items.csv.xz": lzma.compress(CLEAN_CSV.encode()),
    "powershell.jsonl": "\r\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS).encode("utf-16"),
    "list.json": "\ufeff" + json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"name": "sums", "tags": ["a"], "examples": ROWS}),
    "datasets.json": "\n".join(map(json.dumps, ROWS)),
    "reversed.jsonl": "\r\n\r\n".join(json.dumps(dict(reversed(row.items()))) for row in ROWS),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_file_variant_gives_same_items_as_clean_csv(read_file, name):
    expected_items, actual_items = read_file(CLEAN_CSV), read_file(FILE_VARIANTS[name], name)
    assert [(item.id, item.fingerprint, item.cells) for item in actual_items] == [
        row[:3] for row in snapshot_items(expected_items)
    ]


def test_parquet_and_iterables_give_the_same_items(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "items.parquet")
    assert snapshot_items(read_items("items.parquet", directory=tmp_path)) == snapshot_items(
        read_items(iter(ROWS))
    )
    assert [item.cells for item in read_items(iter(ROWS))] == ROWS


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (bytes(range(256)) * 4, "a.csv", "a.csv:3: the file is not UTF-8"),
        (gzip.compress(CLEAN_CSV.encode(), mtime=0)[:-12], "a.csv.gz", "truncated or corrupt"),
        ("q,,level\nx,y,z\nu,v,w\n", "a.csv", "a.csv:2: column 2 holds 'y' but has no name"),
        ('q\ta\n"open\t1\nclose"\t2\n', "a.tsv", "a.tsv:2: a double quote joins this line to the next"),
        (CLEAN_CSV, "a.docx", "unsupported file extension"),
        ('q,a\n"two\nlines",1\nshort\n', "a.csv", "a.csv:4: the row has 1 cells"),
        ("q,a\nOne, or two?,1\n", "a.csv", "a.csv:2: the row has 3 cells.*double quotes"),
        ('q,a\n"open,1\nnext,2\n', "a.csv", "a.csv:2: a double quote is not closed"),
        ("q,a,q\n1,2,3\n", "a.csv", "a.csv:1: columns 1 and 3 are both named 'q'"),
        (
            CLEAN_CSV + "007,Again?,1,easy\n",
            "a.csv",
            "a.csv:4: column 'id' repeats the id '007' of .*a.csv:2",
        ),
        (CLEAN_CSV + ",Whose?,1,easy\n", "a.csv", "a.csv:4: column 'id' holds ''; expected an id"),
        (CLEAN_CSV + "Total,,6.5,\n", "a.csv", "a.csv:4: the row 'Total' is a summary"),
        (CLEAN_CSV + CLEAN_CSV.replace("00", "01"), "a.csv", "a.csv:4: the row repeats the header"),
        ("q,a\nx,1\ny,2\nAverage,1.5\n", "a.csv", "a.csv:4: the row 'Average' is a summary"),
        ("q,a\nx,1\ny,2\nTotal,3\nAverage,1.5\n", "a.csv", "a.csv:4: the row 'Total' is a summary"),
        ("q,a\nTotal,3\nx,1\ny,2\n", "a.csv", "a.csv:2: the row 'Total' is a summary"),
        ("model,q,a\nm,x,1\nm,y,2\nm,Overall,1.5\n", "a.csv", "a.csv:4: the row 'Overall' is a summary"),
        (NUMBERED_CSV + "Yhteensä,6\n", "a.csv", "a.csv:14: the row 'Yhteensä' is a summary"),
        (
            NUMBERED_CSV + "Graded on Monday,\n",
            "a.csv",
            "a.csv:14: the row 'Graded on Monday' is a summary or a note",
        ),
        ("q,a\n", "a.csv", "no rows"),
        ("", "a.csv", "no rows"),
        ("PK", "a.xlsx", "not a workbook"),
        ("PK", "a.parquet", "not a Parquet file"),
        ('{"id": 1}\n{"id": 1.0}\n', "a.jsonl", "a.jsonl:2: column 'id' repeats"),
        ('{"q": 1}\n{"q": \n', "a.jsonl", "a.jsonl:2: not JSON Lines"),
        ('[{"q": 1},\n]', "a.json", r"a.json:\d: not JSON"),
        ('["q"]', "a.json", "a.json, row 1: expected a mapping"),
        ('{"train": [{"q": 1}], "test": [{"q": 2}]}', "a.json", "one list of objects"),
    ],
)
def test_malformed_file_error_names_the_cause(read_file, content, name, message):
    with pytest.raises(DepthwallError, match=message):
        read_file(content, name)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.csv", "absent.csv: No such file"),
        (Path(), "is a directory"),
        ([], "no items"),
        ({"train": ROWS}, "choose one split"),
        ([{"image": object()}], "row 1: a cell holds a object"),
    ],
)
def test_rejects_invalid_source(source, message):
    with pytest.raises(DepthwallError, match=message):
        read_items(source)


def test_rejects_file_above_size_limit(read_file, monkeypatch):
    monkeypatch.setattr(readers, "MAX_TEXT_BYTES", 50)
    for content, name in [(CLEAN_CSV, "a.csv"), (gzip.compress(CLEAN_CSV.encode()), "a.csv.gz")]:
        with pytest.raises(DepthwallError, match="exceeds the limit of 50 bytes"):
            read_file(content, name)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text(st.characters(codec="utf-8")), st.integers(0, 3))
def test_valid_utf8_is_never_decoded_as_another_encoding(tmp_path_factory, text, padding_size):
    rows = [{"q": "padding " * 20_000 * padding_size}, {"q": unicodedata.normalize("NFC", text)}]
    path = tmp_path_factory.getbasetemp() / "utf8.json"
    path.write_bytes(json.dumps(rows, ensure_ascii=False).encode())
    assert read_items(path)[1].cells == rows[1]


@pytest.mark.parametrize(
    "questions", [['"Hi," she said', "Next"], ['"open', "Next"], ['5" nail', '6" nail'], ['"open', 'a "b" c']]
)
def test_unquoted_tsv_keeps_literal_quotes(read_file, questions):
    items = read_file("q\ta\n" + "".join(f"{question}\t1\n" for question in questions), "a.tsv")
    assert [item["q"] for item in items] == questions


@pytest.mark.parametrize("text", ["Is tin a metal?,yes\nIs wax a metal?,no\n", "tin,A\nwax,A\noak,A\n"])
def test_headerless_file_keeps_its_first_row(read_file, text):
    items = read_file(text)
    assert [",".join(item.values()) for item in items] == text.splitlines()
    with pytest.raises(DepthwallError, match=r"'column_1', 'column_2' \(the file has no header row\)"):
        items[0]["question"]


@pytest.mark.parametrize(
    "text",
    [
        "What do you ask?,Answer\nWhy?,So\n",
        "city,2024\nx,1\ny,2\n",
        "Frage,Is it correct?\nWhy so?,yes\n",
        "code\na; b\nc; d\n",
        "question\nx = 1; y\nx = 2; z\nx = 3\n",
    ],
)
def test_unusual_header_is_not_mistaken_for_data_or_title(read_file, text):
    assert ",".join(read_file(text)[0]) == text.splitlines()[0]


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("q;answer\nx;1,250\ny;0,5\n", "1.25"),
        ("q;answer\nx;1.250\ny;0,5\n", "1250"),
        ("q;answer\nx;1,250\ny;0.5\n", "1250"),
        ("q\tanswer\nx\t1.234,5 €\n", "1234.5"),
        ('q,answer\nx,"1,250"\n', "1250"),
    ],
)
def test_answer_key_follows_the_columns_decimal_mark(read_file, text, reply):
    assert scorers.number("Answer")(read_file(text)[0], reply)["success"]


@pytest.mark.parametrize("key", ["1,250", "1.250"])
def test_rejects_ambiguous_answer_key_in_semicolon_file(read_file, key):
    with pytest.raises(DepthwallError, match=f"'{key}' could be 1250 or 1.250"):
        scorers.number("answer")(read_file(f"q;answer\nx;{key}\ny;7\n")[0], "")


def test_localized_labels_become_bools_and_numbers(read_file):
    items = read_file("ok;rate;word\nWAHR;0,5;wahr\nFALSCH;2;falsch\n")
    assert items[0].columns == {"ok": True, "rate": 0.5, "word": "wahr"}


def test_cluster_ids_ignore_case_and_hash_long_passages():
    passages = ["Rivers", " rivers", "word " * 30, "word " * 30, "Hills"]
    items = read_items([{"passage": passage, "cluster": 1} for passage in passages], cluster="passage")
    assert [item.cluster for item in items] == ["Rivers", "Rivers", *[items[2].cluster] * 2, "Hills"]
    assert items[2].columns == {"item_cluster": 1, "cluster": items[2].cluster}
    assert len(items[2].cluster) == 16


@pytest.mark.parametrize(
    ("cluster", "message"), [("p", ":3: cluster column 'p' is empty"), ("x", "no cluster column 'x'")]
)
def test_rejects_empty_or_unknown_cluster_column(read_file, cluster, message):
    with pytest.raises(DepthwallError, match=message):
        read_file("p,q\na,b\n,c\n", cluster=cluster)


def test_item_named_sum_is_not_a_summary_row(read_file):
    assert read_file("word,letters\nhouse,5\ntree,4\nsum,3\n")[-1]["word"] == "sum"


def test_ids_come_from_id_column_or_row_number(read_file):
    assert [item.id for item in read_file("q\nx\n\ny\n")] == ["1", "2"]
    assert [item.id for item in read_file("ID,q\na,x\nb,y\n")] == ["a", "b"]
    assert [item.id for item in read_file("id,q\na,x\na,y\n", id="q")] == ["x", "y"]
    with pytest.raises(DepthwallError, match="no id column 'key'; expected one of 'id', 'question'"):
        read_file(CLEAN_CSV, id="key")


def test_label_types_are_inferred_per_column(read_file):
    items = read_file(f"id,q,depth,code,version,score\na,short,3,12,1.1,0.5\nb,{'x' * 200_000},,007,1.10,2\n")
    assert [item.columns for item in items] == [
        {"depth": 3, "code": "12", "version": "1.1", "item_score": 0.5},
        {"depth": None, "code": "007", "version": "1.10", "item_score": 2},
    ]
    assert items[0]["depth"] == "3"


def test_numpy_values_become_builtin_types():
    day = datetime.date(2026, 1, 2)
    first_item, second_item = read_items(
        [{"n": np.int64(3), "x": np.nan, "v": np.array([1, 2]), "day": day}, {"n": 4}]
    )
    assert repr(first_item.cells) == repr({"n": 3, "x": None, "v": [1, 2], "day": day})
    assert second_item.cells == {"n": 4, "x": None, "v": None, "day": None}


def test_fingerprint_depends_on_id_and_every_cell():
    rows = [ROWS[0], *({**ROWS[0], name: "other"} for name in ROWS[0])]
    fingerprints = {read_items([row])[0].fingerprint for row in rows}
    assert len(fingerprints) == 5
    assert {len(bytes.fromhex(fingerprint)) for fingerprint in fingerprints} == {12}


def test_unknown_column_error_lists_the_columns():
    item = read_items(ROWS)[0]
    assert ("hint" in item, item.get("hint", 1), item["Level"]) == (False, 1, "NA")
    with pytest.raises(DepthwallError, match="no column 'hint'; expected one of 'id', 'question'"):
        item["hint"]


cell_text = st.text('ab ,;\t"\n{}', min_size=1).map(lambda text: f"x{text}x")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(cell_text, cell_text), min_size=1, max_size=3), st.sampled_from(",;\t"))
def test_csv_writer_output_round_trips(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("q", "a"), *rows])
    try:
        assert [(item["q"], item["a"]) for item in read_items(path)] == rows
    except DepthwallError as error:  # in a TSV, such a cell cannot be told from stray quotes
        assert separator == "\t" and "joins this line to the next" in str(error)


@pytest.mark.parametrize(
    "text",
    [
        "english,german\ncat,Katze\ndog,Hund\nname,Name\nowl,Eule\n",
        "What is your question?,Correct answer\nWhat is 2 + 2?,4\nWhat is 2 + 3?,5\n",
        "question,answer,year\nFirst?,mean,2020\nSecond?,median,2019\nThird?,mode,2021\n",
    ],
)
def test_item_that_resembles_a_header_or_a_summary_is_read(read_file, text):
    assert [",".join(item.values()) for item in read_file(text)] == text.splitlines()[1:]
