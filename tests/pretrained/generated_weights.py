"""Random weights in the Hub's layouts. experiments/pretrained_check.py checks the real ones."""

import itertools

import numpy as np


def sample_tensor(rng, *shape):
    return rng.normal(0, 0.3, shape).astype(np.float32)


def make_resnet_tensors():
    """Returns a timm ResNet of width 4, with one block in each of its four stages."""
    rng = np.random.default_rng(0)
    layers = [("conv1", "bn1", (4, 3, 7, 7))]
    for stage, (in_channels, out_channels) in enumerate(itertools.pairwise((4, 4, 8, 16, 32)), 1):
        block = f"layer{stage}.0"
        layers.append((f"{block}.conv1", f"{block}.bn1", (out_channels, in_channels, 3, 3)))
        layers.append((f"{block}.conv2", f"{block}.bn2", (out_channels, out_channels, 3, 3)))
        if stage > 1:
            shortcut = f"{block}.downsample"
            layers.append((f"{shortcut}.0", f"{shortcut}.1", (out_channels, in_channels, 1, 1)))
    tensors = {}
    for conv_name, norm_name, shape in layers:
        tensors[f"{conv_name}.weight"] = sample_tensor(rng, *shape)
        for name, mean in (("weight", 1), ("running_var", 1), ("bias", 0), ("running_mean", 0)):
            tensors[f"{norm_name}.{name}"] = sample_tensor(rng, shape[0]) + mean
    return tensors


def make_dinov2_tensors():
    """Returns a transformers DINOv2 with one block of width 8, for a 2×2 grid of patches."""
    rng = np.random.default_rng(0)
    block_shapes = {
        **{f"attention.attention.{name}": (8, 8) for name in ("query", "key", "value")},
        "attention.output.dense": (8, 8),
        "mlp.fc1": (32, 8),
        "mlp.fc2": (8, 32),
        "norm1": (8,),
        "norm2": (8,),
    }
    weight_shapes = {f"encoder.layer.0.{name}": shape for name, shape in block_shapes.items()}
    weight_shapes |= {"layernorm": (8,), "embeddings.patch_embeddings.projection": (8, 3, 14, 14)}
    shapes = {
        **{f"{name}.weight": shape for name, shape in weight_shapes.items()},
        **{f"{name}.bias": shape[:1] for name, shape in weight_shapes.items()},
        "encoder.layer.0.layer_scale1.lambda1": (8,),
        "encoder.layer.0.layer_scale2.lambda1": (8,),
        "embeddings.cls_token": (1, 1, 8),
        "embeddings.position_embeddings": (1, 5, 8),
    }
    return {name: sample_tensor(rng, *shape) for name, shape in shapes.items()}
