"""The label table reader."""

import unicodedata

import openpyxl
import pytest

from semisup.data.names import encode_labels
from semisup.data.sources.label_table import read_labelled_directory
from semisup.errors import UserError

EXPECTED_LABELS = {
    "007.png": None,
    "a.png": "happy",
    "none.png": None,
    "sub/b.JPG": "sad",
    "é.png": "happy",
}


@pytest.fixture
def read_labels(tmp_path):
    """A function that reads a table against a directory, and returns ({path: label}, problems)."""

    def read_labels(content, table_name="labels.csv", paths=EXPECTED_LABELS, **column_names):
        directory, table_path = tmp_path / "pics", tmp_path / table_name
        for path in paths:
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).touch()
        if content is not None:
            table_path.write_bytes(content.encode() if isinstance(content, str) else content)
        problems = []
        entries = list(read_labelled_directory(directory, table_path, problems, **column_names))
        classes, indices = encode_labels(entry.label for entry in entries)
        names = (*classes, None)
        labels = {entry.path: names[index] for entry, index in zip(entries, indices, strict=True)}
        return labels, problems

    return read_labels


@pytest.mark.parametrize(
    "content",
    [
        "path,label\na.png,happy\nsub/b.JPG,sad\né.png,happy\n007.png,\n",
        "\ufeffFile name;Emotion\r\na.png;Happy \r\nsub\\b.JPG;sad\r\n\r\n;\r\né.png;happy",
        "label\tnote\tpath\nhappy\tx, y\t./a.png\nsad\t\tb.jpg\nhappy\t\té\n",
        'My labels, May\n\nid, image, class\n1, a.png, "happy"\n2, b, sad\n3, é.png, happy\n',
        "a.png,happy\nC:\\data\\pics\\sub\\b.JPG,sad\npics/é.png,happy\n",
        unicodedata.normalize("NFD", "path,label\na.png,happy\npath,label\nb,sad\né.png,happy\n"),
        "path,label\na.png,happy\u200b\n\ufeffpath,label\nb,sad\0\né.png,happy\n",
        "path;label\r\na.png;happy\r\nb;sad\r\né.png;happy\r\n".encode("cp1252"),
        "path\tlabel\r\na.png\thappy\r\nb\tsad\r\né.png\thappy\r\n".encode("utf-16"),
        "a.png happy\n  sub/b.JPG   sad \né.png happy\n007.png\n",
        "id,file,happy,sad,Unlabeled\n7,a,1,0,0\n8,b,0,1.0,0\n9,é,TRUE,,\n10,none,0,0,1\n",
        'path,label\na.png,"happy\n"\nb,sad\né.png,\uff48appy\n',
        "id,image,choice\n1,/data/upload/3/0badf00d-a.png,happy\n"
        "2,/data/local-files/?d=pics%5Csub%5Cb.JPG,sad\n3,s3://x/pics/%C3%A9.png?v=1,happy\n",
    ],
    ids=[
        *("clean", "excel", "tabs", "title", "no-header", "concatenated", "invisible"),
        *("windows-1252", "utf-16", "spaces", "one-hot", "full-width", "label-studio"),
    ],
)
def test_table_dialects_give_equal_labels(read_labels, content):
    assert read_labels(content) == (EXPECTED_LABELS, [])


def test_workbook_with_numeric_and_merged_cells_is_read(read_labels, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    worksheet = workbook.create_sheet("Labels")
    for row in (["Survey"], [], [None, "Image", "Label"], [None, "007", 10], [None, "a.png", 2.0]):
        worksheet.append(row)
    worksheet.append([None, "missing.png"])
    worksheet.append([None, "none.png"])
    worksheet.merge_cells("C5:C7")
    workbook.save(tmp_path / "labels.xlsx")
    labels, problems = read_labels(None, "labels.xlsx")
    assert (labels["007.png"], labels["a.png"], labels["none.png"]) == ("10", "2", "2")
    assert problems == [("unmatched_row", "missing.png", "row 6: there is no such image")]


def test_ambiguous_rows_are_reported_with_row_numbers(read_labels):
    content = (
        "path,label\na.png,sad\nb.png,sad\na.png,happy\nx/b.png,NA\nold/a.png,sad\ny/b.png,sad\n"
    )
    labels, problems = read_labels(content, paths=["a.png", "x/b.png", "y/b.png"])
    assert labels == {"a.png": None, "x/b.png": None, "y/b.png": "sad"}
    assert problems == [
        ("placeholder", "x/b.png", "row 5: NA"),
        ("unmatched_row", "b.png", "row 3: it could be x/b.png or y/b.png"),
        ("unmatched_row", "old/a.png", "row 6: there is no such image"),
        ("conflicting_rows", "a.png", "row 2: sad, row 4: happy"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no recognised table"),
        ("shot,mood,age\na.png,happy,3\n", "`path_column` and `label_column`"),
        ("path,split\na.png,train\n", "no recognised table"),
        ("path,class,emotion\na.png,x,happy\n", "any of the columns.*`label_column`"),
        ("path,label\nother.png,happy\n", "No row of .* names an image"),
        ("path,label\na.png,happy, very\n", "row 2: it has more cells"),
        ('path,label\na.png,"happy\né.png,sad\n', "row 2: .*never closed"),
        ("path,label,split\na.png,x,train\na.png,x,test\n", r"train \(row 2\) and test \(row 3\)"),
        ("path;label\na.png;4,00638E+12\n", "row 2: .* a spreadsheet has rounded"),
        ("path,label\na.png,1.00E+03\n", "row 2: .* a spreadsheet has rounded"),
        ('path,label\na.png,"happy\né.png,sad"\n', "row 2: .*never closed"),
        ('path,label,note\na.png,x,"why\né.png,sad,\n', "row 2: .*never closed"),
        ("path,label\na.png,sad\n".encode("utf-16")[:-1], "Save it as UTF-8"),
        ("a.png Ada Byron\n", "no recognised table"),
        ("a.png 1 2 3 4 5\n", "no recognised table"),
        ("path label split\na.png train\n", "row 2: expected 3 values"),
        ("file,cat,dog\na.png,1,1\n", "1 rows mark several columns"),
        ("file,cat,dog\na.png,1,0\nb,0,1\né,x,0\n", "row 4: the class column 'cat'"),
        ("file,mood,dark,blurred\na.png,sad,0,0\nb,sad,0,1\n", "no recognised table"),
        ('path,label\na.png,"{""choices"": [""x"", ""y""]}"\n', "row 2: expected one value"),
        ("path,label\na.png,a\né.png,A\n", "'A' and 'a' differ only in case"),
    ],
)
def test_invalid_table_is_rejected(read_labels, content, message):
    with pytest.raises(UserError, match=message):
        read_labels(content)


def test_column_name_arguments_override_defaults(read_labels):
    labels, _ = read_labels(
        "shot,Mood,label\na.png,happy,x\n", path_column="shot", label_column="mood"
    )
    assert labels["a.png"] == "happy"


@pytest.mark.parametrize("error", ["#REF!", "#N/A", "#DIV/0!"])
def test_workbook_error_cell_is_reported(read_labels, tmp_path, error):
    workbook = openpyxl.Workbook()
    workbook.active.append(["path", "label"])
    workbook.active.append(["a.png", error])
    assert workbook.active["B2"].data_type == "e"
    workbook.save(tmp_path / "labels.xlsx")
    labels, problems = read_labels(None, "labels.xlsx")
    assert (labels["a.png"], problems) == (None, [("placeholder", "a.png", f"row 2: {error}")])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("file,person,car\na.png,1,0\nb,0,1\n", "person"),
        ("file,person,hat,scarf\na.png,Ann,1,0\nb,Bob,0,1\n", "Ann"),
        ("file,label,dark\na.png,1,0\nb,0,1\n", "1"),
        ("file,label\na.png,1.20E+01\nb,12\n", "12"),
    ],
)
def test_numeric_columns_give_expected_label(read_labels, content, expected):
    assert read_labels(content)[0]["a.png"] == expected


def test_uploaded_and_multi_line_file_names_match(read_labels):
    content = 'path,label\n/data/upload/1/0123abcd-IMG_1_2.png,a\n"x,\ny.png",b\n'
    expected = {"IMG 1 (2).png": "a", "x,\ny.png": "b"}
    assert read_labels(content, paths=expected) == (expected, [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"file_name": "a.png", "label": "x"}\n{"file_name": "b', "line 2: expected one complete"),
        ('{"file_name": "a.png", "label": ["x", "y"]}', "row 1: expected one value"),
        ('{"file_name": "a.png", "text": "A caption."}', "no recognised table"),
    ],
)
def test_invalid_json_lines_are_rejected(read_labels, content, message):
    with pytest.raises(UserError, match=message):
        read_labels(content, "metadata.jsonl")


def test_unused_columns_are_named(read_labels, caplog):
    read_labels("path,label,fold,,class\na.png,happy,1,,x\n")
    assert "ignoring the columns ['fold', 'class']" in caplog.text
