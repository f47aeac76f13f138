import csv
import io
import json
import re
import unicodedata

import openpyxl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from lethe_ray.data.matching import match
from lethe_ray.data.names import Names
from lethe_ray.data.tables import read_tables

FILES = ["train/cat/1.png", "train/dog/1.png", "train/dog/caf\u00e9, 2.JPG", "train/dog/3.png", "val/cat/4.png"]


def matched(content, files=FILES, **options):
    return match(Names(files), read_tables(content if isinstance(content, bytes) else content.encode()), **options)


@pytest.mark.parametrize(
    "content",
    [
        "train/cat/1.png\ntrain/dog/caf\u00e9, 2.JPG",
        "\ufeffFile name\r\n\r\n  cat/1.png \r\n'caf\u00e9, 2.JPG'\r\n./train/cat/1.png\r\n",
        '"C:\\old data\\train\\cat\\1.png"\rD:\\TRAIN\\Dog\\CAF\u00c9, 2.jpg'.encode("utf-16"),
        "# ticket 7\n/srv/x/train/cat/1.png\ncafe\u0301, 2.JPG".encode("utf-16-be"),
        "file:///x/train/cat/1.png\nfile:///x/train/dog/caf%C3%A9,%202.JPG",
        'id,path,class\n7,train/cat/1.png,cat\n8,"dog/caf\u00e9, 2.JPG",dog\n',
        "sep=;\nwho;image\nA;cat/1.png\nB;caf\u00e9, 2.JPG\n".encode("cp1252"),
        "# from /srv/train/dog\n# /srv/train/dog/3.png\ncat/1.png\ncaf\u00e9, 2.JPG",
        '# export\nid,path\n#7,cat/1.png\n# 8,dog/3.png\n#9,"caf\u00e9, 2.JPG"',
        'Export,May 2026\n\nid,File/Path\n7,cat/1.png\n8,"caf\u00e9, 2.JPG"',
        "cat/1.png\t0\ndog/caf\u00e9, 2.JPG\t1",
        json.dumps(["cat/1.png", "caf\u00e9, 2.JPG"]),
        json.dumps({"ticket": 7, "rows": [{"n": "1.png", "path": FILES[0]}, {"n": FILES[2][10:], "path": FILES[2]}]}),
        f'{{"file": "{FILES[0]}"}}\n{{"file": "{FILES[2]}"}}\n',
    ],
)
def test_a_list_is_read_as_people_make_it(content):
    found = matched(content)
    assert (found.rows, found.problems) == ({0, 2}, [])


def test_a_folder_stands_for_all_of_its_images_but_a_bare_class_name_does_not():
    assert matched("3.png\n/data/train/dog/").rows == {1, 2, 3}
    assert matched("Train/DOG").rows == {1, 2, 3}
    assert matched("train/a", ["train/A/1.png", "train/a/2.png"]).rows == {1}
    assert matched("3.png\ndog").problems == ["dog matches no image"]


@pytest.mark.parametrize(
    ("content", "problems"),
    [
        ("9.png\n3.png\nbird/3.png", ["9.png matches no image", "bird/3.png matches no image"]),
        ("img_7\n3.png", ["img_7 matches no image"]),
        ("1.png", ["1.png matches 2 files (train/cat/1.png, train/dog/1.png). Give its path"]),
        ("path,why\n3.png,a\n,b\n4.png,c", ["the column path has a blank"]),
        *(
            (line, [f"{line} has several names. Give each a line of its own"])
            for line in ("./train/dog/9.png ./train/dog/3.png", "/x/train/cat /x/train/dog")
        ),
        ("#/x/train/dog/3.png", ["#/x/train/dog/3.png matches no image"]),
        ("path,action\nx/9.png,delete\nx/8.png,delete", ["x/9.png matches no image", "x/8.png matches no image"]),
        ("\n \n", ["the list is empty"]),
        ("path\n", ["the list is empty"]),
        ("[]", ["the list is empty"]),
    ],
)
def test_every_entry_that_is_not_understood_is_named(content, problems):
    assert matched(content).problems == problems


@pytest.mark.parametrize(
    "content",
    [
        '{"delete": ["3.png"], "keep": ["4.png", "cat/1.png"]}',
        '{"delete": ["3.png"], "all": ["3.png", "4.png"]}',
        '{"alice": ["3.png"], "bob": ["typo.png"]}',
        '{"alice": ["3.png"], "bob": ["1.png"]}',
        "3.png,4.png",
        "3.png,typo.png",
        "folder,file\ntrain/dog,3.png",
        "folder,file\ntrain/dog,1.png",
    ],
)
def test_two_columns_with_different_images_are_not_guessed_between(content):
    found = matched(content)
    assert (found.rows, "name images, and not the same ones" in found.problems[0]) == (set(), True)


@pytest.mark.parametrize(
    ("content", "cause"), [('["3.png",]', "not valid JSON.*line 1"), ("train/dog/3.png\0\ntrain/cat/1.png", "NUL byte")]
)
def test_a_damaged_file_is_called_so(content, cause):
    with pytest.raises(ValueError, match=cause):
        matched(content)


@pytest.mark.parametrize("name", ["3", "img_21", "3.jpg"])
def test_a_folder_beside_a_name_is_not_taken_for_all_of_its_images(name):
    content = f"folder,file,status\ntrain/dog,{name},delete\n"
    assert (matched(content).rows, bool(matched(content).problems)) == (set(), True)
    found = matched(content, column="folder")
    assert (found.rows, found.notes[-1]) == ({1, 2, 3}, "the list names whole folders: train/dog (3 images).")


@pytest.mark.parametrize(
    ("header", "yes", "no"), [("status", "delete", "keep"), ("x", "Y", "N"), ("erase", "1", "0"), ("forget", "x", "")]
)
def test_rows_that_may_not_be_meant_are_refused_until_an_option_selects_the_others(header, yes, no):
    content = f"path,{header}\ncat/1.png,{yes}\n3.png,{no}\n4.png,{no}\n"
    assert f"the column {header} has " in matched(content).problems[0]
    found = matched(content, where={header.upper(): [yes]})
    assert (found.rows, found.notes[-1]) == ({0}, "the list is read from the column path.")


def test_a_column_is_named_by_its_header_or_its_number():
    content = "old,new\n3.png,4.png"
    assert [matched(content, column=name).rows for name in ("old", "NEW", "2")] == [{3}, {4}, {4}]
    with pytest.raises(ValueError, match="needs a header with path, and has old, new"):
        matched(content, column="path")


def test_a_workbook_is_read_unless_it_hides_rows():
    book = openpyxl.Workbook()
    for row in (["Deletion request"], [], ["customer", "File/Path"], [17, "cat/1.png"], [170, "3.png"]):
        book.active.append(row)
    book.save(content := io.BytesIO())
    assert matched(content.getvalue()).rows == {0, 3}
    assert matched(content.getvalue(), where={"customer": ["17"]}).rows == {0}
    book.active.row_dimensions[5].hidden = True
    book.save(content := io.BytesIO())
    with pytest.raises(ValueError, match="hidden or filtered rows"):
        matched(content.getvalue())


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    book.save(content := io.BytesIO())
    return content.getvalue()


def test_a_merged_cell_holds_for_all_of_its_rows_but_mere_blanks_are_refused():
    book = workbook(one=[["who", "path"], [17, "cat/1.png"], [None, "3.png"], [23, "4.png"]])
    with pytest.raises(ValueError, match='each value once, and blanks below "17"'):
        matched(saved(book), where={"who": ["17"]})
    book["one"].merge_cells("A2:A3")
    assert matched(saved(book), where={"who": ["17"]}).rows == {0, 3}


def test_marks_that_keep_an_image_are_not_ignored():
    book = workbook(one=[["cat/1.png"], ["3.png"]])
    book["one"]["A2"].font = openpyxl.styles.Font(strike=True)
    with pytest.raises(ValueError, match="A2 of the sheet one is struck through"):
        matched(saved(book))
    for comment in ("# KEEP - do not delete", "## keep:"):
        assert f"3.png stands under the comment {comment}" in matched(f"cat/1.png\n{comment}\n3.png").problems[0]
    assert matched("# keep this list sorted\n# do not delete this file\n3.png").rows == {3}
    assert "may not be meant" in matched("path,note\ncat/1.png,\n3.png,Legal hold - do not delete").problems[0]


def test_sheets_that_name_different_images_are_named():
    book = workbook(Delete=[["path"], ["3.png"]], Keep=[["path"], ["4.png"]])
    assert matched(saved(book)).problems == [
        "both the column path of the sheet Delete and the column path of the sheet Keep name images, and not the same "
        "ones. Keep only the one that lists those to forget"
    ]


@given(st.lists(st.sampled_from(["17", "17.0", " 17", "170", "1", "none"]), min_size=4, max_size=4))
def test_a_filter_selects_the_rows_with_its_value_and_no_others(cells):
    assume(wanted := {row for row, cell in zip((0, 1, 3, 4), cells, strict=True) if cell in ("17", "17.0", " 17")})
    content = "path,who\n" + "".join(f"{FILES[row]},{cell}\n" for row, cell in zip((0, 1, 3, 4), cells, strict=True))
    assert matched(content, where={"who": ["17"]}).rows == wanted


def test_a_name_may_look_like_a_comment():
    assert matched("# 1.png\n#2.png\n# 3.png", ["train/a/# 1.png", "train/a/#2.png", "train/a/3.png"]).rows == {0, 1}


def test_two_files_that_differ_only_in_unicode_form_or_case_are_kept_apart():
    files = ["train/a/\u00e9.png", "train/a/e\u0301.png", "train/a/x.png", "train/a/X.png"]
    assert matched("train/a/e\u0301.png\nX.png", files).rows == {1, 3}
    assert "matches 2 files" in matched("\u00e9.png", files).problems[0]


STEMS = st.text(st.sampled_from("ab1\u00e9\u4e2d ,;'\"#[{=-"), min_size=1, max_size=6)


@given(
    st.lists(STEMS, min_size=2, max_size=6, unique=True), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.data()
)
def test_any_names_come_back_from_lines_csv_and_json(stems, encoding, data):
    files = [f"train/c/{stem}.png" for stem in stems]
    rows = data.draw(st.sets(st.sampled_from(range(len(files))), min_size=1))
    entries = [unicodedata.normalize(data.draw(st.sampled_from(["NFC", "NFD"])), files[row]) for row in rows]
    csv.writer(table := io.StringIO()).writerows([["id", "path"], *enumerate(entries)])
    # Read as a table's row, the line of the stem ";1" has the cell "1.png". If that is a file too, it is ambiguous.
    cells = {cell.strip("'\" ") for entry in entries for cell in re.split("[,;]", entry)[1:]}
    assume(cells.isdisjoint(unicodedata.normalize(form, f"{stem}.png") for stem in stems for form in ("NFC", "NFD")))
    for text in ("\r\n".join(entries), table.getvalue(), json.dumps(entries)):
        found = matched(text.encode(encoding), files)
        assert (found.rows, found.problems) == (rows, [])


@given(st.binary(max_size=60) | st.text('ab/\\.,"[]{}:\n\0', max_size=30).map(str.encode))
def test_anything_else_is_refused_with_a_reason(content):
    try:
        problems = matched(content).problems
    except ValueError as error:
        problems = [str(error)] * ("not text" in str(error) or "not valid JSON" in str(error))
    assert problems
