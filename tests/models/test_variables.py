import jax
import numpy as np

from semisup.models.variables import (
    copy_backbone,
    get_head_kernel,
    is_head_path,
    replace_head_params,
)


def make_variables(value, has_batch_stats=True):
    params = {name: {"kernel": np.full(2, value)} for name in ("backbone", "head", "rotation_head")}
    batch_stats = {"backbone": {"mean": np.full(2, value)}} if has_batch_stats else {}
    return {"params": params, "batch_stats": batch_stats}


def test_copy_backbone_copies_every_collection_and_no_head():
    destination, expected = make_variables(0), make_variables(0)
    copy_backbone(destination, make_variables(1))
    expected["params"]["backbone"]["kernel"][:] = expected["batch_stats"]["backbone"]["mean"][:] = 1
    np.testing.assert_equal(destination, expected)


def test_copy_backbone_accepts_empty_batch_stats():
    destination = make_variables(0, has_batch_stats=False)
    copy_backbone(destination, make_variables(1, has_batch_stats=False))
    assert destination["params"]["backbone"]["kernel"].tolist() == [1, 1]


def test_replace_head_params_does_not_modify_its_argument():
    variables = make_variables(0)
    replaced = replace_head_params(variables, {"kernel": np.ones(2)})
    assert get_head_kernel(replaced).tolist() == [1, 1]
    np.testing.assert_equal(variables, make_variables(0))


def test_is_head_path_matches_only_the_class_head():
    paths = [path for path, _ in jax.tree.leaves_with_path(make_variables(0)) if is_head_path(path)]
    assert [jax.tree_util.keystr(path) for path in paths] == ["['params']['head']['kernel']"]
