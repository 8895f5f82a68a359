import functools

import jax
import pytest


@pytest.fixture(params=["eager", "jit"])
def call(request):
    """Returns `call(function, *arrays, **static_arguments)`, which runs with or without jit."""

    def call_function(function, *arrays, **static_arguments):
        function = functools.partial(function, **static_arguments)
        return (jax.jit(function) if request.param == "jit" else function)(*arrays)

    return call_function
