"""The methods under contract.

A new method adds its cases here and to test_learning.py, and its loss to references.py.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import semisup
from semisup.presets import base
from tests import generated
from tests.contract import face_references, references

STEPS = 7
_OVERRIDES = generated.TINY_OVERRIDES | {
    "model.name": "one_layer",
    "model.width": None,
    "model.blocks": None,
    "image_size": 8,
    "steps": STEPS,
    "labels_per_class": 4,
    "log_every": 1,
    "ema_span": 0.5,
}


@dataclasses.dataclass(frozen=True)
class Case:
    """A method with its options, and what the contract tests expect of it.

    Attributes:
        reference: The loss in NumPy. Without one, only test_runs.py runs the case.
        accepts: How many pseudo-labels of a batch pass the threshold.
        overrides: Config values other than the method's options.
        loss_tolerance: The relative tolerance of each loss term against `reference`.
        min_squared_gradient_norm: The lower bound that shows the compared gradient is not trivial.
    """

    method: str
    options: dict
    reference: Callable | None
    accepts: Literal["none", "some", "all"] | None = None
    overrides: dict = dataclasses.field(default_factory=dict)
    loss_tolerance: float = 1e-4
    min_squared_gradient_norm: float = 1e-4

    def make_config(self, **overrides):
        options = {f"options.{name}": value for name, value in self.options.items()}
        config = base.get_config(self.method)
        return semisup.load_config(config, _OVERRIDES | self.overrides | options | overrides)

    def assert_acceptance(self, accepted_fractions):
        if self.accepts == "some":
            assert any(0 < fraction < 1 for fraction in accepted_fractions)
        elif self.accepts:
            assert set(accepted_fractions) == {float(self.accepts == "all")}


def _make_case(method, accepts=None, overrides=None, **options):
    return Case(method, options, getattr(references, method), accepts, overrides or {})


def _make_face_case(method, head, **options):
    overrides = {f"head.{key}": value for key, value in ({"scale": 4.0} | head).items()}
    overrides |= {"label_noise": 0.25, "unlabelled_ratio": 1}
    return Case(method, options, getattr(face_references, method), None, overrides)


_ARC = {"name": "arc", "easy": False, "centred": True, "ramp": 0.5}
_SMALL_BACKBONE = {"model.name": "small", "model.width": 4, "model.blocks": 1}
_THRESHOLD = 0.47  # Within the range of an untrained network's confidences.
CASES = {
    "supervised": _make_case("supervised"),
    "fixmatch-none": _make_case("fixmatch", "none", threshold=1.1),
    "fixmatch-some": _make_case("fixmatch", "some", threshold=_THRESHOLD, weight=2.0),
    "fixmatch-all": _make_case("fixmatch", "all", threshold=0.0),
    "fixmatch-joint": _make_case("fixmatch", "some", threshold=_THRESHOLD, teacher="joint"),
    "fixmatch-ranked": _make_case(
        "fixmatch",
        "some",
        teacher="ema",
        alignment=0.5,
        temperature=0.5,
        min_accepted=0.4,
        max_accepted=0.4,
    ),
    "pi_model": _make_case("pi_model", dropout=0.3),
    "mean_teacher": _make_case("mean_teacher"),
    # A large `xi` keeps rounding, which differs between device counts, out of the direction.
    "vat": _make_case("vat", xi=2.0, epsilon=3.0),
    "uda": _make_case("uda", "some", threshold=_THRESHOLD, tsa="exp"),
    "pseudo_label": _make_case("pseudo_label", "some", threshold=_THRESHOLD),
    "mixmatch": _make_case("mixmatch", "all", weight=10.0),
    "remixmatch": _make_case(
        "remixmatch", "all", {"augment.strong": "ctaugment", "balanced_sampling": True}, ramp=0.5
    ),
    "flexmatch": _make_case("flexmatch", "some", {"unlabelled_ratio": 4}, threshold=_THRESHOLD),
    "flexmatch-floor": _make_case("flexmatch", "some", floor=_THRESHOLD),
    "freematch": _make_case("freematch", "some", fairness=0.1),
    "softmatch": _make_case("softmatch", "some", teacher="ema"),
    "adamatch": _make_case("adamatch", "some", threshold=1.0),
    "ada_cm": _make_case("ada_cm", "some", threshold=_THRESHOLD, temperature=0.5),
    "noisy_student": _make_case("noisy_student", None, {"class_prior": "estimate"}),
    "groupnet": _make_face_case("groupnet", _ARC, agents=3, alpha=1, ramp=0.5, surplus=0.2),
    "co_mining": _make_face_case("co_mining", {}, noise_rate=0.4, skip_dropped=False),
    "co_teaching": _make_face_case("co_teaching", {"name": "cos"}, noise_rate=0.4),
    "co_teaching_plus": _make_face_case("co_teaching_plus", {}, noise_rate=0.4),
    "decoupling": _make_face_case("decoupling", {}),
    "mentornet": _make_face_case("mentornet", {"name": "mv"}, noise_rate=0.4),
    "sub_centre": _make_face_case("sub_centre", _ARC | {"sub_centres": 3}, after=0.2),
    "nroll": _make_face_case("nroll", _ARC, agents=2, rounds=1, threshold=0.5, noise_rate=0.4),
    "self_training": _make_face_case("self_training", {"name": "arc"}, rounds=1, far=0.5),
    "cdp": _make_face_case("cdp", _ARC, committee=1, neighbours=2, threshold=0.1, largest=8),
    "committee": Case(str(Path(__file__).with_name("committee.py")), {}, None),
}
# With several layers, the gradient also passes through the inputs of convolutions.
LOSS_CASES = {name: case for name, case in CASES.items() if case.reference} | {
    "fixmatch-small": _make_case("fixmatch", "some", _SMALL_BACKBONE, threshold=0.42, weight=2.0)
}
