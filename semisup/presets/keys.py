"""The declaration of every config key. The defaults are the expression study's FixMatch setting.

The base config, validation, the resume check and the first stage all derive from `CONFIG_KEYS`.
A new key also needs a row in docs/config.md, and a default that keeps the behaviour of older runs.
The keys under `options` are not declared here: they are the parameters of the method's factory.
"""

import dataclasses

from semisup.augment.operation_sets import OPERATION_SETS
from semisup.augment.policies import Policy
from semisup.models.heads import HEAD_NAMES, HeadConfig
from semisup.presets.ranges import Choices, Interval


@dataclasses.dataclass(frozen=True)
class ConfigKey:
    """The declaration of one config key.

    Attributes:
        default: The base value.
        valid_range: `None` if any value of the type is valid, or if the component that reads the
            key validates it.
        resumable: The value may change when a run resumes, since it decides only when and where
            work is done, not what is learnt.
        selects_stage: The value is a keyword argument of `build_initial_stage`.
        nullable: The key accepts `None`, as does every key whose default is `None`.
    """

    value_type: type
    default: object
    description: str
    valid_range: Interval | Choices | None = None
    resumable: bool = False
    selects_stage: bool = False
    nullable: bool = False


MIN_IMAGE_SIZE = 8

_AT_LEAST_0 = Interval(0)
_AT_LEAST_1 = Interval(1)
_FRACTION = Interval(0, 1)
_FRACTION_BELOW_1 = Interval(0, 1, open_high=True)
_POSITIVE_FRACTION = Interval(0, 1, open_low=True)
_IMAGE_SIDE = Interval(MIN_IMAGE_SIZE)
_SEED = Interval(0, 2**31 - 1)

CONFIG_KEYS: dict[str, ConfigKey] = {
    "method": ConfigKey(str, "fixmatch", "A shipped method's name, or FILE.py."),
    "steps": ConfigKey(int, 2**20, "Training steps, over all stages.", _AT_LEAST_1),
    "seed": ConfigKey(int, 0, "Seeds the weights, batch order and augmentation.", _SEED),
    "batch_size": ConfigKey(int, 64, "Labelled images per step, over all devices.", _AT_LEAST_1),
    "unlabelled_ratio": ConfigKey(int, 7, "Unlabelled images per labelled image.", _AT_LEAST_1),
    "ema_span": ConfigKey(float, 1000 / 2**20, "EMA horizon, as a fraction of steps.", _FRACTION),
    # Labels
    "split_seed": ConfigKey(int, 0, "Seeds the selection of labels.", _SEED, selects_stage=True),
    "labels_per_class": ConfigKey(
        int, None, "Training labels kept per class.", _AT_LEAST_1, selects_stage=True
    ),
    "labelled_fraction": ConfigKey(
        float, None, "Fraction of each class's labels kept.", _POSITIVE_FRACTION, selects_stage=True
    ),
    "known_fraction": ConfigKey(
        float, 1.0, "Fraction of classes that keep labels.", _POSITIVE_FRACTION, selects_stage=True
    ),
    "label_noise": ConfigKey(
        float, 0.0, "Fraction of training labels corrupted.", _FRACTION, selects_stage=True
    ),
    "validation_fraction": ConfigKey(
        float, 0.0, "Fraction of training labels held out.", _FRACTION_BELOW_1, selects_stage=True
    ),
    "keep_held_out_copies": ConfigKey(
        bool, False, "Train on duplicates of held-out images.", selects_stage=True
    ),
    "pool_includes_labelled": ConfigKey(
        bool, True, "Use labelled images as unlabelled images too.", selects_stage=True
    ),
    "balanced_sampling": ConfigKey(bool, False, "Sample every class equally often."),
    "class_prior": ConfigKey(str, "labels", "The pool's class distribution, or its source."),
    # Images
    "image_size": ConfigKey(int, None, "Input side in pixels; None is the data's.", _IMAGE_SIDE),
    "max_image_size": ConfigKey(int, 224, "Upper bound on the default image_size.", _IMAGE_SIDE),
    "channels": ConfigKey(int, None, "Input channels; None is the data's.", Choices((1, 3))),
    "augment.on": ConfigKey(
        str, "host", "Where augmentation runs.", Choices(("host", "device")), resumable=True
    ),
    "augment.flip": ConfigKey(
        bool, Policy.flip, "Mirror half of the images; None decides from the labels.", nullable=True
    ),
    "augment.shift": ConfigKey(
        float, Policy.shift, "Maximum weak shift, as a fraction of the side.", Interval(0, 0.5)
    ),
    "augment.strong": ConfigKey(
        str, Policy.strong, "The strong augmentation.", Choices(tuple(OPERATION_SETS))
    ),
    "augment.operations": ConfigKey(tuple, Policy.operations, "Operation names; empty is all."),
    "augment.layers": ConfigKey(int, Policy.layers, "Operations per strong view.", _AT_LEAST_0),
    "augment.warp": ConfigKey(float, Policy.warp, "Scales geometric operations.", _AT_LEAST_0),
    "augment.cutout": ConfigKey(
        float, Policy.cutout, "Maximum Cutout side, as a fraction of the side.", _FRACTION
    ),
    "augment.labelled_strong": ConfigKey(
        float, Policy.labelled_strong, "Fraction of labelled views that are strong.", _FRACTION
    ),
    "flip_average": ConfigKey(bool, False, "Average predictions over an image and its mirror."),
    # Network
    "model.name": ConfigKey(str, "wide_resnet", "The backbone; auto reads model.pretrained."),
    "model.pretrained": ConfigKey(str, "", "Hub name or path of the initial backbone weights."),
    "model.width": ConfigKey(int, None, "Channels of the first layers.", _AT_LEAST_1),
    "model.blocks": ConfigKey(int, None, "Blocks per resolution.", _AT_LEAST_1),
    "model.embedding": ConfigKey(int, None, "Output size of a face backbone.", _AT_LEAST_1),
    "model.dtype": ConfigKey(str, "auto", "The backbone's compute dtype."),
    # Head
    "head.name": ConfigKey(str, HeadConfig.name, "The class head.", Choices(tuple(HEAD_NAMES))),
    "head.scale": ConfigKey(float, HeadConfig.scale, "Logits per unit of cosine.", _AT_LEAST_1),
    "head.margin": ConfigKey(float, HeadConfig.margin, "Angular or cosine margin.", _FRACTION),
    "head.ramp": ConfigKey(
        float, HeadConfig.ramp, "Margin warm-up, as a fraction of steps.", _FRACTION
    ),
    "head.easy": ConfigKey(bool, HeadConfig.easy, "Apply the margin only to positive cosines."),
    "head.emphasis": ConfigKey(float, HeadConfig.emphasis, "MV-softmax's t.", _AT_LEAST_1),
    "head.centred": ConfigKey(bool, HeadConfig.centred, "Subtract the mean class vector."),
    "head.sub_centres": ConfigKey(int, HeadConfig.sub_centres, "Vectors per class.", _AT_LEAST_1),
    "head.sample_rate": ConfigKey(
        float, HeadConfig.sample_rate, "Fraction of classes sampled per step.", _POSITIVE_FRACTION
    ),
    # Optimiser
    "optimiser.name": ConfigKey(str, "sgd", "The optimiser."),
    "optimiser.learning_rate": ConfigKey(float, 0.03, "Peak learning rate.", _AT_LEAST_0),
    "optimiser.warmup": ConfigKey(float, 0.0, "Warm-up, as a fraction of steps.", _FRACTION),
    "optimiser.decay": ConfigKey(str, "fixmatch", "The learning rate schedule."),
    "optimiser.momentum": ConfigKey(float, 0.9, "Momentum coefficient.", _FRACTION_BELOW_1),
    "optimiser.weight_decay": ConfigKey(float, 5e-4, "Weight decay of kernels.", _AT_LEAST_0),
    "optimiser.layer_decay": ConfigKey(
        float, 1.0, "A layer's learning rate relative to the next layer's.", _POSITIVE_FRACTION
    ),
    "optimiser.frozen": ConfigKey(int, 0, "Leading layers that are not updated.", _AT_LEAST_0),
    # Execution
    "gather_sizes": ConfigKey(int, 4, "Static sizes that kept rows are padded to.", _AT_LEAST_1),
    # More than 8 steps would exceed the lag of CTAugment's rates.
    "steps_per_dispatch": ConfigKey(
        int, 1, "Steps per device call.", Interval(1, 8), resumable=True
    ),
    "profile_steps": ConfigKey(int, 0, "Dispatches traced per stage.", _AT_LEAST_0, resumable=True),
    "benchmarks": ConfigKey(str, "", "Face benchmarks scored at validation.", resumable=True),
    "memory_gb": ConfigKey(float, 2.0, "Limit on decoded images, GB.", _AT_LEAST_0, resumable=True),
    "log_every": ConfigKey(int, None, "Steps between log rows.", _AT_LEAST_1, resumable=True),
    "validate_every": ConfigKey(
        int, None, "Steps between validations.", _AT_LEAST_1, resumable=True
    ),
    "checkpoint_every": ConfigKey(
        int, None, "Steps between checkpoints.", _AT_LEAST_1, resumable=True
    ),
}

RESUMABLE_KEYS = frozenset(name for name, key in CONFIG_KEYS.items() if key.resumable)
STAGE_KEYS = tuple(name for name, key in CONFIG_KEYS.items() if key.selects_stage)
