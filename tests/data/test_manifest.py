import pytest
from deletions import LABELS, NAMES, make_request, path_of
from support import scenario_of, tiny_sweep

from lethe_ray import InputError
from lethe_ray.data.manifest import manifest_catalog
from lethe_ray.data.row_filter import select
from lethe_ray.data.tables import Table


def write_manifest(root):
    """Every tenth image is customer 17's, and the next one customer 170's."""
    rows = [
        f"{path_of(row)},{NAMES[LABELS[row]]},{path_of(row).split('/')[0]},{(17, 170, '')[min(row % 10, 2)]}"
        for row in range(750)
    ]
    (root / "images/manifest.csv").write_text("\n".join(["path,label,split,customer_id", *rows]))
    return str(root / "images/manifest.csv")


def test_a_customers_images_are_forgotten_and_none_of_theirs_is_used_as_unseen(tmp_path):
    sweep = make_request(tmp_path)
    sweep["scenario"] |= {"data": {"manifest": write_manifest(tmp_path)}, "forget": {"where": {"customer_id": 17}}}
    found = scenario_of(sweep)
    train = found.dataset.train
    assert {train.ids[row] for row in found.partition.forget(0)} == set(map(path_of, range(0, 250, 10)))
    held_out = {train.ids[row] for row in found.partition.validation} | set(found.dataset.test.ids)
    assert held_out == {path_of(row) for row in range(250, 750) if row % 10}
    sweep["scenario"]["forget"] = {"where": {"customer_id": 7}}
    with pytest.raises(InputError, match=r'no row has customer_id = "7"\. That column has "", "17", "170"'):
        scenario_of(sweep)


def test_a_sweep_gets_the_same_data_from_a_manifest_as_from_its_folders(tmp_path):
    make_request(tmp_path)
    sources = f"folder: {tmp_path}/images", f"manifest: {write_manifest(tmp_path)}"
    first, second = (scenario_of(tiny_sweep("unused", f"scenario.data={{{one}}}")) for one in sources)
    assert first.key == second.key


@pytest.mark.parametrize(
    "content",
    [
        b"path,label,split\na/1.png,3,train\n2.png,4,val\n",
        "\ufeffOur photos\r\n Split ;PATH;Label\r\nTrain;.\\a\\1.png;3.0\r\n\r\nvalidation;2.png; 4\r\n".encode(),
        "path\tlabel\tsplit\twho\na/1.png\t3\ttrain\tA\na/1.png\t3\ttrain\tB\n2.png\t4\tvalid\t".encode("utf-16"),
        b'{"path": "a/1.png", "label": 3, "split": "train"}\n{"path": "2.png", "label": 4, "split": "val"}',
    ],
)
def test_a_manifest_is_read_as_people_save_it(tmp_path, content):
    (tmp_path / "m").write_bytes(content)
    splits = manifest_catalog(str(tmp_path / "m")).splits
    found = {split: [(file.path, file.class_name) for file in files] for split, files in splits.items()}
    assert found == {"train": [("a/1.png", "3")], "val": [("2.png", "4")]}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("file,class\n1.png,a", "needs the columns path, label and split, and it has file, class"),
        ("", "needs the columns path, label and split, and it has none"),
        ("path,label,split\n1.png,,train", "1.png has no label"),
        ("path,label,split\n1.png,a,dev", '1.png has the split "dev"'),
        ("path,label,split\n1.png,a,train\n./1.png,a,test", "listed as a in train, and again as a in test"),
        ("path,label,split\n1.png,a,test", "no row has the split train"),
    ],
)
def test_a_manifest_that_leaves_doubt_is_refused(tmp_path, rows, cause):
    (tmp_path / "m.csv").write_text(rows)
    with pytest.raises(ValueError, match=cause):
        manifest_catalog(str(tmp_path / "m.csv"))


@pytest.mark.parametrize("typed", ["Acme", "acme.", "\uff41cme", "bolt; acme"])
def test_rows_that_nearly_have_the_value_are_refused_until_they_are_selected_too(typed):
    table = Table([["1.png", "2.png", "3.png"], ["acme", typed, "bolt"]], ["path", "owner"])
    with pytest.raises(ValueError, match=f'1 row would be left out whose owner looks alike: "{typed}"'):
        select(table, {"owner": ["acme"]}, [])
    assert select(table, {"owner": ["acme", typed]}, []).cells("path") == ["1.png", "2.png"]


@pytest.mark.parametrize(("wanted", "other"), [("1", "-1"), ("0", ""), ("17", "1.7"), ("17", "170")])
def test_other_values_are_not_taken_for_look_alikes(wanted, other):
    table = Table([["1.png", "2.png"], [other, wanted]], ["path", "owner"])
    assert select(table, {"owner": [wanted]}, []).cells("path") == ["2.png"]
