"""`verify` and `embed` with a trained run, on generated files in each benchmark's layout."""

import itertools
import json
import pickle
import shutil

import numpy as np
import pytest
import scipy.io
from PIL import Image

import semisup
from semisup.cli import main
from tests import generated

pytestmark = pytest.mark.xdist_group("faces")
# An image is (identity, photo index).
GENUINE_PAIRS = [((100 + i % 8, 1 + i // 8), (100 + i % 8, 6)) for i in range(20)]
IMPOSTOR_PAIRS = [((100 + i % 8, 1 + i // 8), (100 + (i + 3) % 8, 5)) for i in range(20)]
# Two pairs are mislabelled, so that the accuracy is not 1.
GENUINE_PAIRS[3], IMPOSTOR_PAIRS[8] = IMPOSTOR_PAIRS[8], GENUINE_PAIRS[3]
PAIRS_BY_FOLD = [
    (*pair, pairs is GENUINE_PAIRS)
    for fold in range(10)
    for pairs in (GENUINE_PAIRS, IMPOSTOR_PAIRS)
    for pair in pairs[2 * fold : 2 * fold + 2]
]
PAIRED_IMAGES = [image for pair in PAIRS_BY_FOLD for image in pair[:2]]


@pytest.fixture
def run(face_workspace, tmp_path):
    return shutil.copytree(face_workspace / "run", tmp_path / "run")


@pytest.fixture
def held_out_images(face_workspace):
    return face_workspace / "photos/test"


def get_stem(image):
    return f"P{image[0]}_{image[1]:04d}"


def get_relative_path(image):
    return f"P{image[0]}/{get_stem(image)}.png"


def write_lines(file, lines):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(lines), newline="\r\n")
    return file


def write_calfw_list(file):
    flagged_pairs = (7, GENUINE_PAIRS), (0, IMPOSTOR_PAIRS)
    lines = [
        f"{get_stem(image)}.jpg {flag}"
        for flag, pairs in flagged_pairs
        for pair in pairs
        for image in pair
    ]
    return write_lines(file, lines)


def write_packed_pairs(file, image_directory):
    images = [(image_directory / get_relative_path(image)).read_bytes() for image in PAIRED_IMAGES]
    file.write_bytes(pickle.dumps((images, [same for _, _, same in PAIRS_BY_FOLD])))
    return file


def write_agedb_protocol(file):
    splits = np.empty((10, 1), object)
    for fold in range(10):
        first, second, same = zip(*PAIRS_BY_FOLD[4 * fold : 4 * fold + 4], strict=True)
        rows = [[(get_stem(image), 30) for image in images] for images in (first, second)]
        structs = np.array(rows, [("name", object), ("age", object)])
        splits[fold, 0] = {"pairs": structs, "labels": np.where(same, 1, -1)}
    scipy.io.savemat(file, {"splits": splits})
    return file


def write_cfp_directory(directory, image_directory):
    indices = {image: index for index, image in enumerate(dict.fromkeys(PAIRED_IMAGES), 1)}
    lines = [
        f"{index} ../Data/Images/{get_relative_path(image)}" for image, index in indices.items()
    ]
    write_lines(directory / "Protocol/Pair_list_F.txt", lines)
    for fold in range(10):
        for name, pairs in (("same", GENUINE_PAIRS), ("diff", IMPOSTOR_PAIRS)):
            fold_pairs = pairs[2 * fold : 2 * fold + 2]
            lines = [f"{indices[first]},{indices[second]}" for first, second in fold_pairs]
            write_lines(directory / f"Protocol/Split/FF/{fold + 1:02d}/{name}.txt", lines)
    shutil.copytree(image_directory, directory / "Data/Images")
    return directory


def test_verify_gives_equal_metrics_for_every_pair_format(run, held_out_images, tmp_path):
    rows = [
        f"{get_stem(first)}.png;{get_stem(second)};{same}" for first, second, same in PAIRS_BY_FOLD
    ]
    table = write_lines(tmp_path / "custom.csv", ["First;Second;Same", *rows])
    expected = semisup.verify(run, table, held_out_images)
    assert 0.85 < expected["accuracy"] <= 0.95 and expected["trained_people"] == 0

    for file in (
        write_calfw_list(tmp_path / "pairs_CALFW.txt"),
        write_packed_pairs(tmp_path / "lfw.bin", held_out_images),
        write_agedb_protocol(tmp_path / "04_FINAL_protocol_30_years.mat"),
    ):
        metrics = semisup.verify(run, file, held_out_images)
        assert metrics | {"trained_people": 0} == expected, file.name
    cfp_directory = write_cfp_directory(tmp_path / "cfp", held_out_images)
    assert semisup.verify(run, cfp_directory, protocol="cfp-ff") == expected
    stored_names = {file.stem for file in (run / "verification").iterdir()}
    assert stored_names == {"custom", "calfw", "lfw", "agedb", "cfp-ff"}


def test_verify_evaluates_rfw_by_group_and_warns_of_training_identities(run, tmp_path, caplog):
    for group, first in (("Asian", 100), ("Indian", 22)):
        generated.write_faces(tmp_path / "rfw/data" / group, range(first, first + 4), (21, 22))
        lines = [f"P{first + offset}\t21\t22" for offset in range(4)]
        lines += [f"P{first + offset}\t21\tP{first + 3}\t22" for offset in range(3)]
        write_lines(tmp_path / f"rfw/txts/{group}/{group}_pairs.txt", lines)
    results = semisup.verify(run, tmp_path / "rfw")
    counts = [(name, row["trained_people"], row["impostor_pairs"]) for name, row in results.items()]
    assert counts == [("rfw-asian", 0, 3), ("rfw-indian", 2, 3)]
    assert "2 of the identities in rfw-indian were trained on" in caplog.text


def test_verify_excludes_training_images_that_were_encoded_again(run, held_out_images, tmp_path):
    rows = [f"{get_stem(first)},{get_stem(second)},{same}" for first, second, same in PAIRS_BY_FOLD]
    table = write_lines(tmp_path / "pairs.csv", ["first,second,same", *rows])
    expected = semisup.verify(run, images=held_out_images)
    expected_auc = semisup.verify(run, table, held_out_images)["auc"]

    directory = tmp_path / "images"
    for identity, index in itertools.product(range(2), (5, 6)):
        path = directory / f"Other{identity}/{identity}-{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generated.make_face(identity, index)).save(path)
    with pytest.raises(semisup.UserError, match=r"4 of the 4 images .* 2 of its identities"):
        semisup.verify(run, images=directory)

    shutil.copytree(held_out_images, directory, dirs_exist_ok=True)
    metrics = semisup.verify(run, images=directory)
    assert metrics == expected | {"trained_images": 4, "trained_people": 2}
    write_lines(table, ["first,second,same", *rows, "0-5,0-6,False", "1-5,P100_0001,True"])
    metrics = semisup.verify(run, table, directory)
    assert (metrics["auc"], metrics["trained_images"]) == (expected_auc, 3)


def write_blufr_protocol(file, image_paths):
    """Writes two equal trials on 48 images, six per identity, with four identities enrolled."""
    gallery, all_indices = np.arange(1, 25, 6), np.arange(1, 49)
    trial = {
        "testIndex": all_indices,
        "galIndex": gallery,
        "probIndex": np.setdiff1d(all_indices, gallery),
    }
    variables = {name: np.fromiter([indices] * 2, object) for name, indices in trial.items()}
    variables["imageList"] = np.array([path.partition("/")[2] for path in image_paths], object)
    variables["labels"] = np.arange(48) // 6
    scipy.io.savemat(file, variables)
    return file


def test_verify_runs_megaface_and_blufr_and_report_shows_them(run, held_out_images, tmp_path):
    probes = shutil.copytree(held_out_images, tmp_path / "facescrub_images")
    probe_paths = sorted(str(file.relative_to(probes)) for file in probes.glob("*/*"))
    probe_list = {"path": probe_paths, "id": [path.partition("/")[0] for path in probe_paths]}
    write_lines(tmp_path / "facescrub_features_list.json", [json.dumps(probe_list)])
    # The first distractor shows a probe's identity, until the noise list removes it.
    distractors = (100, *range(200, 210))
    generated.write_faces(tmp_path / "megaface_images", distractors, (1,))
    distractor_list = {"path": [get_relative_path((identity, 1)) for identity in distractors]}
    write_lines(tmp_path / "megaface_features_list.json_10_1", [json.dumps(distractor_list)])
    noisy = semisup.verify(run, tmp_path)
    write_lines(tmp_path / "megaface_noises.txt", ["# A comment", "P100/P100_0001.jpg"])
    clean = semisup.verify(run, tmp_path)
    assert (noisy["distractors"], clean["distractors"], clean["cleaned"]) == (11, 10, True)
    assert noisy["rank1"] < clean["rank1"] > 0.9

    blufr_file = write_blufr_protocol(tmp_path / "config.mat", probe_paths)
    assert semisup.verify(run, blufr_file, probes)["dir@1e-02"] > 0.8
    markdown = semisup.report(run, tmp_path / "report")
    assert (
        "blufr vr@1e-03" in markdown
        and f"| {clean['rank1'] * 100:.1f} (10 distractors, cleaned) |" in markdown
    )
    html = (tmp_path / "report/report.html").read_text()
    for title in ("CMC on megaface", "Most likely label errors", "same-label pairs"):
        assert title in html


def test_embed_verify_and_evaluate_agree(run, held_out_images, tmp_path, capsys):
    output_file, plot = tmp_path / "faces.npz", tmp_path / "roc.png"
    embed_command = ["embed", str(run), str(held_out_images), f"--out={output_file}"]
    assert main(embed_command) == 0
    with np.load(output_file) as arrays:
        paths, embeddings = arrays["paths"], arrays["embeddings"]
        assert arrays["model"] == semisup.load_model(run).id
    options = [f"--images={held_out_images}", "--far=0.05", f"--plot={plot}"]
    assert main(["verify", str(run), *options]) == 0
    metrics = json.loads(capsys.readouterr().out)
    identities = np.array([path.split("/")[-2] for path in paths])
    impostor_cosines = (embeddings @ embeddings.T)[identities[:, None] != identities]
    assert 0.045 < (impostor_cosines >= metrics["threshold"]).mean() <= 0.05
    assert Image.open(plot).width > 300

    stored_auc = json.loads((run / "result.json").read_text())["test"]["auc"]
    images, names = generated.make_faces(range(100, 108), range(1, 7))
    from_arrays = semisup.verify(run, images=images, people=names)
    results = metrics, semisup.evaluate(run), semisup.verify(run), from_arrays
    assert {result["auc"] for result in results} == {stored_auc}

    assert main(embed_command) == 2
    assert "already exists" in capsys.readouterr().err


def test_verify_reports_an_unsupported_far_and_a_missing_image(
    run, held_out_images, tmp_path, capsys
):
    assert main(["verify", str(run), "--far=1e-6"]) == 2
    assert "requires at least" in capsys.readouterr().err
    lines = ["P100 1 2", "P101 1 2", "P100 1 P101 2", "P100 1 P999 2"]
    pairs = write_lines(tmp_path / "pairs.txt", lines)
    assert main(["verify", str(run), f"--pairs={pairs}", f"--images={held_out_images}"]) == 2
    assert "P999_0002, which is not" in capsys.readouterr().err


def test_training_logs_the_configured_benchmark(face_workspace, held_out_images, tmp_path):
    rows = [f"{get_stem(first)},{get_stem(second)},{same}" for first, second, same in PAIRS_BY_FOLD]
    pairs = write_lines(tmp_path / "custom.csv", ["first,second,same", *rows])
    overrides = {"steps": 4, "validate_every": 2, "benchmarks": f"{pairs}={held_out_images}"}
    config = generated.make_face_config("supervised", **overrides, **{"augment.on": "device"})
    semisup.train(config, face_workspace / "data", tmp_path / "run")
    logged_aucs = [row.get("custom_auc") for row in generated.read_metric_rows(tmp_path / "run")]
    assert logged_aucs[::2] == [None, None] and 0 < logged_aucs[1] <= 1
    assert logged_aucs[3] == semisup.verify(tmp_path / "run", pairs, held_out_images)["auc"]
