import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import semisup
from semisup.models.variables import get_backbone_params
from tests import generated
from tests.pretrained.generated_weights import make_dinov2_tensors, make_resnet_tensors

FINE_TUNING_OVERRIDES = generated.TINY_OVERRIDES | {
    "steps": 1,
    "image_size": 16,
    "ema_span": 0.0,
    "augment.on": "device",
    "optimiser.name": "adamw",
    "optimiser.weight_decay": 0,
}


def make_fine_tuning_config(source, **overrides):
    overrides = FINE_TUNING_OVERRIDES | overrides | {"model.pretrained": str(source)}
    return semisup.load_config("pretrained:supervised", overrides)


def test_fine_tuning_applies_freezing_and_layer_decay(tmp_path):
    source, run, tensors = tmp_path / "my_resnet18", tmp_path / "run", make_resnet_tensors()
    source.mkdir()
    save_file(tensors, source / "model.safetensors")
    (source / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    overrides = {"optimiser.frozen": 2, "optimiser.layer_decay": 0.5}
    semisup.train(make_fine_tuning_config(source, **overrides), generated.make_dataset(), run)
    (source / "model.safetensors").unlink()  # Loading the run must not need the source.

    provenance = json.loads((run / "pretrained.json").read_text())
    assert provenance == {"source": str(source), "licence": "cc-by-nc-4.0"}
    backbone = get_backbone_params(semisup.load_model(run).variables)
    layers = {"conv1": backbone["Conv_0"]}
    layers |= {f"layer{i + 1}.0.conv2": backbone[f"Block_{i}"]["Conv_1"] for i in range(4)}
    max_updates = [
        np.abs(layer["kernel"].transpose(3, 2, 0, 1) - tensors[f"{name}.weight"]).max()
        for name, layer in layers.items()
    ]
    # The magnitude of Adam's first update is the learning rate.
    expected = 0.05 * np.array([0, 0, 1 / 8, 1 / 4, 1 / 2])
    np.testing.assert_allclose(max_updates, expected, rtol=1e-3, atol=1e-6)


def test_backbone_without_batch_stats_trains_and_warm_starts(tmp_path):
    save_file(make_dinov2_tensors(), tmp_path / "dinov2.safetensors")
    config = make_fine_tuning_config(tmp_path / "dinov2.safetensors", **{"model.width": 8})
    semisup.train(config, generated.make_dataset(), tmp_path / "first")
    semisup.train(config, generated.make_dataset(), tmp_path / "second", init=tmp_path / "first")
    assert len(semisup.predict(tmp_path / "second", generated.make_arrays(2)[0])) == 2


def test_source_that_names_no_backbone_is_rejected(tmp_path):
    with pytest.raises(semisup.UserError, match=r"model\.name.*: resnet18, resnet50"):
        make_fine_tuning_config(tmp_path)


def test_mismatched_or_unreadable_weights_are_rejected(tmp_path):
    source = tmp_path / "resnet18"
    save_file(make_dinov2_tensors(), source)
    config, dataset = make_fine_tuning_config(source), generated.make_dataset()
    with pytest.raises(semisup.UserError, match=r"do not match resnet18: .* is missing"):
        semisup.train(config, dataset, tmp_path / "run")
    source.write_text("not tensors")
    with pytest.raises(semisup.UserError, match="Could not read the weights"):
        semisup.train(config, dataset, tmp_path / "run")
