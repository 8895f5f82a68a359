import gc
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import hypothesis
import pytest

# Set before JAX and TFDS load. Child processes inherit them, and so share compiled programs.
_cache = tempfile.TemporaryDirectory()
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _cache.name)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# Most tests run a program for a few steps. These two settings halve the time to compile it.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
os.environ["XLA_FLAGS"] = "--xla_cpu_parallel_codegen_split_count=1"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["NO_GCE_CHECK"] = "true"

# Each xdist worker gets its own cores, so that the workers' thread pools do not compete.
if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "sched_setaffinity"):
    _cores = sorted(os.sched_getaffinity(0))
    _worker_index = int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
    _worker_count = int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, _cores[_worker_index::_worker_count] or _cores)

# Tracing allocates many objects, and each full collection scans all of TensorFlow's and JAX's.
gc.set_threshold(100_000, 20, 20)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def retained_programs():
    """Makes `train` keep its compiled programs, which later tests reuse."""
    from tests import compilation

    with mock.patch("jax.clear_caches", compilation.clear_caches_near_mapping_limit):
        yield


@pytest.fixture(autouse=True)
def bounded_mapping_count():
    from tests import compilation

    start = time.monotonic()
    yield
    # Counting takes tens of milliseconds, and a shorter test cannot have compiled much.
    if time.monotonic() - start > 0.5:
        compilation.clear_caches_near_mapping_limit()


@pytest.fixture(scope="module")
def optimised_compilation():
    """Restores XLA's optimisations, for modules that test the arithmetic which users get."""
    import jax

    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="module")
def registered_backbones():
    """Makes the backbones of tests/contract/backbones.py available as `model.name`."""
    from semisup.models.backbones.registry import BACKBONES
    from tests.contract.backbones import TEST_BACKBONES

    with mock.patch.dict(BACKBONES, TEST_BACKBONES):
        yield


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    """Class directories under train/ and test/, with colour images of mixed sizes."""
    from tests import generated

    directory = tmp_path_factory.mktemp("photos")
    generated.write_class_directories(directory / "train", (30, 20, 10), seed=0)
    generated.write_class_directories(directory / "test", (12, 12, 11), seed=1)
    return directory


@pytest.fixture(scope="session")
def prepared_data(image_directory, tmp_path_factory):
    """The prepared directory of `image_directory`. Read-only."""
    import semisup

    output_directory = tmp_path_factory.mktemp("prepared") / "data"
    semisup.prepare(image_directory, output_directory)
    return output_directory


@pytest.fixture(scope="session")
def trained_run(prepared_data, tmp_path_factory):
    """A completed FixMatch run on `prepared_data`. Read-only."""
    import semisup
    from tests import generated

    run = tmp_path_factory.mktemp("trained") / "run"
    semisup.train(generated.make_learning_config(), prepared_data, run)
    return run


@pytest.fixture(scope="session")
def face_workspace(tmp_path_factory):
    """A directory with `photos`, `data` and a completed GroupNet `run`. Read-only.

    Identities 0 to 23 are the training split, with 3 of their 12 photos mislabelled. Identities
    100 to 107 are the test split.
    """
    import semisup
    from tests import generated

    def get_noisy_label(identity, photo_index):
        return (identity + photo_index) % 24 if 1 <= photo_index <= 3 else identity

    directory = tmp_path_factory.mktemp("faces")
    generated.write_faces(directory / "photos/train", range(24), range(12), get_noisy_label)
    generated.write_faces(directory / "photos/test", range(100, 108), range(1, 7))
    semisup.prepare(directory / "photos", directory / "data")
    semisup.train(generated.make_face_config(), directory / "data", directory / "run")
    return directory


@pytest.fixture(scope="session")
def real_data_directory():
    """The directory that SEMISUP_TEST_DATA names. Skips the test if it is unset."""
    if "SEMISUP_TEST_DATA" not in os.environ:
        pytest.skip("SEMISUP_TEST_DATA is not set")
    return Path(os.environ["SEMISUP_TEST_DATA"])
