"""What a method declares to the rest of the package: option ranges, traits, rounds and updates."""

import re
from types import SimpleNamespace
from typing import Annotated

import numpy as np
import pytest

from semisup.errors import UserError
from semisup.methods import METHODS, get_traits
from semisup.methods.host_updates import collect_host_updates
from semisup.methods.interface import Generations, HostUpdate, Traits
from semisup.methods.options import Minimum, check_option_ranges
from semisup.methods.rounds import CommitteeRule, NearestClassRule, Rounds
from semisup.methods.supervised import supervised


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("groupnet", {"agents": 3, "alpha": 3}, "[1, agents); got agents=3 and alpha=3"),
        ("groupnet", {"agents": 1}, "options.agents must be at least 2"),
        ("groupnet", {"noise_rate": 30}, "options.noise_rate must be in [0, 1); got 30"),
        ("nroll", {"far": 2}, "far must be in [0, 1], or None; got 2"),
        ("self_training", {"threshold": "high"}, "threshold must be in [0, 1]"),
        ("cdp", {"committee": 0}, "must be at least 1; got 0 and 15"),
        ("fixmatch", {"min_accepted": 0.8, "max_accepted": 0.5}, "got 0.8 and 0.5"),
        ("fixmatch", {"teacher": "emma"}, "Unknown teacher 'emma'"),
        ("uda", {"tsa": "cosine"}, "Unknown tsa 'cosine'"),
        ("mixmatch", {"alpha": 0}, "options.alpha must be greater than 0; got 0"),
        ("remixmatch", {"strong_views": 0}, "options.strong_views must be at least 1; got 0"),
        ("pi_model", {"dropout": 1}, "options.dropout must be less than 1; got 1"),
        ("noisy_student", {"generations": 1}, "options.generations must be at least 2; got 1"),
    ],
)
def test_factory_rejects_invalid_options(name, options, message):
    with pytest.raises(UserError, match=re.escape(message)):
        METHODS[name](**options)


def test_check_option_ranges_rejects_negative_values_by_default():
    check_option_ranges(METHODS["freematch"], {"weight": 0, "fairness": -1.0, "teacher": "ema"})
    with pytest.raises(UserError, match=r"options\.weight must be at least 0; got -1"):
        check_option_ranges(METHODS["freematch"], {"weight": -1})


def test_check_option_ranges_uses_a_declared_minimum():
    def factory(count: Annotated[int, Minimum(2)] = 2):
        return supervised()

    check_option_ranges(factory, {"count": 2})
    with pytest.raises(UserError, match=r"options\.count must be at least 2; got 1"):
        check_option_ranges(factory, {"count": 1})


def test_get_traits_identifies_the_methods_for_wrong_labels():
    expected = {"groupnet", "co_mining", "co_teaching", "co_teaching_plus", "mentornet", "nroll"}
    assert {name for name in METHODS if get_traits(name).uses_noise_rate} == expected
    expected |= {"decoupling", "sub_centre"}
    assert {name for name in METHODS if get_traits(name).filters_labels} == expected


def test_get_traits_returns_the_defaults_for_a_method_file():
    assert get_traits("missing.py") == Traits()


def test_factories_declare_their_rounds():
    method = METHODS["nroll"](rounds=2, threshold=0.5, far=0.1, open_set=True)
    assert method.rounds == Rounds(2, NearestClassRule(0.5, 0.1, True), revisit=False)
    assert method.requirements.cosine_head and method.requirements.allows_class_sampling
    method = METHODS["cdp"](neighbours=3, threshold=0.5, largest=9)
    assert method.rounds == Rounds(1, CommitteeRule(3, 0.5, 9), later_agent_count=1)
    assert method.traits.method_without_rounds == "supervised"


def test_collect_host_updates_appends_generations_with_their_own_interval():
    def teach(state, task, ids, probabilities):
        return state, task, ids.tolist(), probabilities.tolist()

    own_update = HostUpdate(lambda total_steps: 7, lambda state, host: state)
    method = supervised()._replace(host_updates=(own_update,))
    assert collect_host_updates(method) == (own_update,)
    assert method.get_schedule_length(10) == 10

    method = method._replace(generations=Generations(3, teach))
    first, second = collect_host_updates(method)
    assert first == own_update and not second.run_at_start
    assert second.interval(10) == method.get_schedule_length(10) == 4
    host = SimpleNamespace(task="task", predict_pool=lambda: (np.array([4]), np.array([[1.0]])))
    assert second.update_fn("state", host) == ("state", "task", [4], [[1.0]])
