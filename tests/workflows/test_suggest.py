import csv
import io
import shutil

import numpy as np
import pytest
from PIL import Image

import semisup
from semisup.cli import main
from tests import generated

pytestmark = pytest.mark.xdist_group("suggest")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A directory with `data` and a `run`.

    The pool has 30 unambiguous images, six blends of two classes, and three duplicates.
    """
    directory = tmp_path_factory.mktemp("suggest")
    source, rng = directory / "source", np.random.default_rng(0)
    generated.write_class_directories(source, (12, 12, 12))
    for index in range(30):
        generated.write_image(source / f"unlabelled/clear{index}.png", (9, index), index)
    for index in range(6):
        blend = sum(
            generated.make_image(label, rng, channels=3) // 2 for label in (index, index + 1)
        )
        Image.fromarray(blend).save(source / f"unlabelled/=<i>blend{index}.png")
    for name in ("rows/01.png", "checks/03.png", "unlabelled/=<i>blend0.png"):
        shutil.copy(source / name, source / f"unlabelled/copy-{name[0]}.png")
    semisup.prepare(source, directory / "data")
    overrides = {"labels_per_class": None, "augment.on": "device"}
    config = generated.make_learning_config("supervised", **overrides)
    semisup.train(config, directory / "data", directory / "run")
    return directory


def test_suggest_ranks_uncertain_images_first_and_omits_duplicates(workspace):
    paths = [suggestion.path for suggestion in semisup.suggest(workspace / "run", 100, random=0)]
    assert len(paths) == 36 and all(path.startswith("unlabelled/") for path in paths)
    assert sum("clear" not in path for path in paths[:6]) >= 5
    assert not {"unlabelled/copy-r.png", "unlabelled/copy-c.png"} & set(paths)


def test_suggest_selects_diverse_images(workspace):
    suggestions = semisup.suggest(workspace / "run", 3, random=0)
    assert len({suggestion.guess for suggestion in suggestions}) == 3


def test_suggest_returns_no_prediction_for_validation_images(workspace):
    suggestions = semisup.suggest(workspace / "run", 10, random=0.5)
    expected = [("train", False)] * 5 + [("validation", True)] * 5
    assert [(row.split, row.guess is None) for row in suggestions] == expected


def test_suggest_table_round_trips_through_relabel(workspace, tmp_path, capsys):
    data = shutil.copytree(workspace / "data", tmp_path / "data")
    page, table = tmp_path / "page.html", tmp_path / "labels.csv"
    command = ["suggest", str(workspace / "run"), "-n", "30", f"--data={data}", f"--page={page}"]
    assert main(command) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    html = page.read_text()
    assert html.count("<img") == len(rows) == 30 and "<i>" not in html and "&lt;i&gt;blend" in html
    assert [bool(row["guess"]) for row in rows] == [True] * 24 + [False] * 6
    with table.open("w") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(row | {"label": row["guess"] or "rows"} for row in rows[1:])
    before = semisup.open_dataset(data)
    assert semisup.relabel(data, table)["added"] == 29
    after = semisup.open_dataset(data)
    assert ((before.splits == "test") == (after.splits == "test")).all()
    validation_paths = {after.paths[index] for index in after.get_labelled_ids("validation")}
    assert validation_paths == {row["path"] for row in rows[24:]}
    remaining_paths = {row.path for row in semisup.suggest(workspace / "run", 100, data=data)}
    assert len(remaining_paths) == 7 and not remaining_paths & {row["path"] for row in rows[1:]}


@pytest.mark.parametrize(("name", "value"), [("count", 0), ("random", 20), ("seed", -1)])
def test_suggest_rejects_an_out_of_range_argument(name, value, tmp_path):
    with pytest.raises(semisup.UserError, match=f"`{name}` must be .*; got {value}"):
        semisup.suggest(tmp_path, **{name: value})
