"""The shipped configs, on generated files in each data set's own layout."""

import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import semisup
from data_prep.affectnet import prepare_affectnet
from data_prep.fer2013 import prepare_fer2013
from data_prep.rafdb import prepare_rafdb
from experiments import expression_study, expression_sweeps, face_sweeps, small_faces
from semisup.augment.policies import augment_images
from semisup.config.builders import build_policy, build_task, resolve_image_shape
from semisup.data.stage import build_initial_stage
from semisup.methods import METHODS
from semisup.models.variables import get_head_kernel
from semisup.presets import PRESETS, base
from semisup.reporting.published import get_face_scores, get_label_statistics
from semisup.training.builder import build_components
from semisup.training.devices import replicate_tree
from semisup.workflows.sweep import expand_grid
from tests import generated
from tests.contract import synthetic_tasks
from tests.contract.components import build_with_eager_init

pytestmark = [
    pytest.mark.xdist_group("study"),
    pytest.mark.usefixtures("registered_backbones"),
]
EXPRESSION_METHODS = list(METHODS)[: list(METHODS).index("groupnet")]
STUDY = Path(expression_study.__file__)
FACE_STUDY = STUDY.with_name("face_study.py")
# Only sizes shrink: each config keeps its network, optimiser, augmentation and options.
SMALL_SIZES = {"model.width": 2, "model.blocks": 1, "batch_size": 2, "gather_sizes": 1}
ONE_LAYER = {"model.name": "one_layer", "model.width": None, "model.blocks": None}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("layouts"), np.random.default_rng(0)
    affectnet_header = "subDirectory_filePath,face_x,expression"
    tables = {
        "fer2013.csv": ["emotion,pixels,Usage"],
        "EmoLabel/list_patition_label.txt": [],
        "training.csv": [affectnet_header],
        "validation.csv": [affectnet_header],
    }
    (directory / "Image/aligned").mkdir(parents=True)
    for index in range(21):
        label, is_test = index % 7, index >= 14
        pixels = " ".join(map(str, generated.make_image(label, rng, 48).ravel()))
        tables["fer2013.csv"].append(f"{label},{pixels},{'PublicTest' if is_test else 'Training'}")
        name = f"{'test' if is_test else 'train'}_{index:05d}"
        tables["EmoLabel/list_patition_label.txt"].append(f"{name}.jpg {label + 1}")
        path = f"aligned/{name}_aligned.jpg"
        # Images of one pattern would be near-duplicates of the test images, and be excluded.
        Image.fromarray(rng.integers(0, 256, (100, 100, 3), np.uint8)).save(
            directory / "Image" / path
        )
        tables["validation.csv" if is_test else "training.csv"].append(f"{path},0,{label}")
    (directory / "EmoLabel").mkdir()
    for name, lines in tables.items():
        (directory / name).write_text("\n".join(lines))
    prepare_fer2013(directory / "fer2013.csv", directory / "fer2013")
    prepare_rafdb(directory, directory / "rafdb")
    prepare_affectnet(directory, directory / "Image", directory / "affectnet")
    cifar10 = semisup.from_arrays(*generated.make_arrays(30, side=32, channels=3))
    names = ("fer2013", "rafdb", "affectnet")
    return {name: semisup.open_dataset(directory / name) for name in names} | {"cifar10": cifar10}


def assert_step_updates_head(config, dataset, build=build_components):
    """Runs the first step, checks its loss and update, and returns its batch."""
    components = build(config, dataset, build_initial_stage(dataset))
    state = components.init_state()
    components.observe_state(0, state)
    with components.open_batches(range(1)) as batches:
        batch = next(batches)
    next_state, metrics = components.train_step(replicate_tree(state), batch)
    assert 0 < metrics["loss"] < np.inf
    before, after = (np.asarray(get_head_kernel(x.agents.live)) for x in (state, next_state))
    assert np.isfinite(after).all() and (before != after).any()
    return batch


def assert_step_preserves_state_types(components, batch):
    """Traces the step, which runs its shape assertions, without compiling it."""
    state = jax.eval_shape(components.init_state)
    next_state, metrics = jax.eval_shape(components.train_step, state, batch)
    types = [jax.tree.map(lambda x: (x.shape, x.dtype), tree) for tree in (state, next_state)]
    assert types[0] == types[1]
    assert (metrics["loss"].shape, metrics["loss"].dtype) == ((), np.float32)


@pytest.mark.parametrize(
    ("name", "dataset_name"),
    [(f"{STUDY}:fer2013,{method},10", "fer2013") for method in ("fixmatch", "vat")]
    + [(f"{STUDY}:rafdb,mean_teacher,25", "rafdb"), (f"{STUDY}:cifar10,25", "cifar10")]
    + [(f"{STUDY}:affectnet,as_coded,all", "affectnet")]
    + [(preset, "rafdb") for preset in ("quick", "standard", "faces_gpu:supervised")]
    + [(f"{FACE_STUDY}:casia,co_mining", "rafdb")]
    + [(f"faces:{method}", "rafdb") for method in ("vat", "uda", "mixmatch")],
    ids=lambda value: Path(value).name,
)
def test_shipped_config_runs_a_step(name, dataset_name, datasets):
    assert_step_updates_head(semisup.load_config(name, SMALL_SIZES), datasets[dataset_name])


@pytest.mark.parametrize("method", [m for m in EXPRESSION_METHODS if m not in ("fixmatch", "vat")])
def test_study_method_runs_a_step_and_traces_with_its_backbone(method, datasets):
    """Compiling the study's backbone for every method would repeat the test above."""
    name, dataset = f"{STUDY}:fer2013,{method},10", datasets["fer2013"]
    one_layer_config = semisup.load_config(name, SMALL_SIZES | ONE_LAYER)
    batch = assert_step_updates_head(one_layer_config, dataset, build_with_eager_init)
    config = semisup.load_config(name, SMALL_SIZES)
    components = build_components(config, dataset, build_initial_stage(dataset))
    assert_step_preserves_state_types(components, batch)


@pytest.fixture(scope="module")
def all_configs():
    """Every shipped config with every method that suits it, and every point of the sweeps."""
    forms = ("all", "as_coded")
    names = [f"{STUDY}:{name},{form}" for name in expression_study.DATASETS for form in forms]
    face_names = [f"{FACE_STUDY}:casia", f"{FACE_STUDY}:msceleb", "faces", "faces_gpu"]
    arguments = [(name, {"method": m}) for name in [*names, *PRESETS] for m in EXPRESSION_METHODS]
    arguments += [(name, {"method": method}) for name in face_names for method in METHODS]
    for entry in expression_sweeps.GRIDS.values():
        grid = entry(2**20) if callable(entry) else entry
        arguments += [(f"{STUDY}:fer2013", point) for _, point in expand_grid(grid)]
    for grid in (grid for grids in small_faces.GRIDS.values() for grid in grids):
        arguments += [("faces", point) for _, point in expand_grid(grid)]
    return [semisup.load_config(name, overrides) for name, overrides in arguments]


def test_every_config_builds_consistent_components(all_configs, datasets):
    dataset = datasets["fer2013"]
    stage = build_initial_stage(dataset)
    for config in all_configs:
        components = build_components(config, dataset, stage)
        assert (components.task.total_steps, components.task.classes) == (config.steps, 7)
        assert components.task.sub_centre_count == config.head.sub_centres
        assert 0 <= components.task.decay < 1
        images = components.read_images(stage.labelled_ids[:1])
        assert images.shape == (1, *resolve_image_shape(config, dataset))


def test_every_combination_of_method_options_and_head_traces(all_configs):
    """Each distinct combination is traced once, with a linear backbone."""
    combinations = {}
    for config in all_configs:
        # The values of floats are constants of the step. Only zero changes what is traced.
        values = {f"options.{key}": x for key, x in config.options.items()}
        values |= {f"head.{key}": config.head[key] for key in ("name", "sub_centres")}
        key = config.method, *(bool(x) if isinstance(x, float) else x for x in values.values())
        combinations[key] = values
    dataset = generated.make_dataset()
    stage = build_initial_stage(dataset)
    for (method, *_), values in combinations.items():
        overrides = values | {"model.name": "linear", "batch_size": 4, "gather_sizes": 1}
        config = semisup.load_config(base.get_config(method), overrides)
        components = build_components(config, dataset, stage)
        arguments = config, stage, components.method, components.read_images
        with synthetic_tasks.open_batches(*arguments, range(1)) as batches:
            assert_step_preserves_state_types(components, next(batches))


def test_every_face_sweep_run_has_published_scores():
    scores, label_counts = {}, []
    for table, grids in face_sweeps.GRIDS.items():
        dataset_name = "casia" if table in ("table2", "table3") else "msceleb"
        for name, point in (item for grid in grids for item in expand_grid(grid)):
            config = semisup.load_config(f"{FACE_STUDY}:{dataset_name}", point)
            scores[table, name] = get_face_scores(dataset_name, config)
            if table == "table5":
                label_counts.append(get_label_statistics(dataset_name, config)["labels"])
    assert label_counts == ["3.57 million", "3.38 million", "2.69 million"]
    # Table V has no scores, and the paper omits sub-centres.
    assert [key[0] for key, row in scores.items() if not row] == ["table4", "table5", "table5"]
    assert scores["table4", "method=nroll,options.agents=4"]["megaface rank1"] == 85.77
    assert scores["table2", "method=supervised,label_noise=0.5"]["lfw"] == 92.78


def get_ema_decay(config):
    dataset = generated.make_dataset()
    return build_task(config, build_initial_stage(dataset), len(dataset)).decay


@pytest.mark.parametrize("steps", [2**20, 20_000, 10_485, 1000])
def test_ema_decay_matches_the_paper_at_any_length(steps):
    for arguments, expected in {
        "fer2013,mean_teacher": 0.99,
        "fer2013,mean_teacher,as_coded": 0.999,
        "affectnet,mean_teacher": 0.999,
        "rafdb,uda": 0.999,
    }.items():
        config = semisup.load_config(f"{STUDY}:{arguments}", {"steps": steps})
        assert get_ema_decay(config) == pytest.approx(expected, abs=1e-9)


def test_study_ema_span_is_bounded_and_can_be_overridden():
    config = semisup.load_config(f"{STUDY}:fer2013,mean_teacher")
    assert semisup.load_config(config, {"steps": 40}).ema_span == 1
    assert semisup.load_config(config, {"ema_span": "0.25", "steps": 40}).ema_span == 0.25
    assert pickle.loads(pickle.dumps(config)).ema_span == 100 / 2**20


def test_figure_6_sweeps_the_study_values_at_any_length(monkeypatch, tmp_path):
    configs = []

    def record_configs(name, data, directory, grid, overrides, shard):
        configs.extend(semisup.load_config(name, overrides | x) for _, x in expand_grid(grid))
        return {}

    monkeypatch.setattr(semisup, "sweep", record_configs)
    options = ["--only", "figure6b", "figure6c", "--shard", "1", "2", "--verify", "a.bin", "b=c"]
    expression_sweeps.main(["fer2013", "data", str(tmp_path), *options, "--config.steps=20000"])
    assert [config.options.weight for config in configs[:5]] == [0.01, 0.1, 1, 10, 100]
    assert list(map(get_ema_decay, configs[5:])) == pytest.approx([0.9, 0.99, 0.999, 0.9999])
    assert {config.benchmarks for config in configs} == {"a.bin,b=c"}


def test_remixmatch_appends_no_cutout_to_ctaugment():
    policy = build_policy(semisup.load_config(f"{STUDY}:fer2013,remixmatch", {"augment.layers": 0}))
    images, uniforms = np.zeros((1, 8, 8, 3), np.uint8), np.full((1, policy.uniform_count), 0.5)
    assert policy.strong == "ctaugment"
    assert not augment_images(policy, "strong", images, uniforms, vectorise=False).any()


@pytest.mark.parametrize(
    ("arguments", "overrides", "expected"),
    [
        ("msceleb,groupnet", {}, (0.5, 0)),
        ("msceleb,co_teaching", {}, (0.5, 0)),
        ("casia", {"label_noise": 0.3}, (0.3, 0)),
        ("casia", {"label_noise": 0.3, "options.noise_rate": None}, (None, 0)),
        ("msceleb,nroll", {}, (None, 1)),
        ("casia,as_coded", {"label_noise": 0.3}, (0.5, 0)),
        ("msceleb,as_coded,nroll", {}, (0.4, 0)),
    ],
)
def test_face_study_drop_rate(arguments, overrides, expected):
    options = semisup.load_config(f"{FACE_STUDY}:{arguments}", overrides).options
    assert (options.noise_rate, options.surplus) == expected


def test_expression_sweep_trains_and_reports_a_table(datasets, tmp_path, capsys):
    flags = [f"--config.{key}={value}" for key, value in (SMALL_SIZES | {"steps": 1}).items()]
    expression_sweeps.main(
        ["fer2013", datasets["fer2013"].source, str(tmp_path), "--only=table2", *flags]
    )
    row = next(line for line in capsys.readouterr().out.splitlines() if "| supervised |" in line)
    assert "[53.58]" in row and "[64.57]" in row
