import contextlib
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import semisup
from semisup.data import preparation
from semisup.fileio import atomic


@pytest.mark.parametrize("should_fail", [False, True])
def test_staging_never_removes_a_directory_with_an_open_lock(tmp_path, monkeypatch, should_fail):
    lock_paths, removed_directories = [], []
    acquire_lock, remove_tree = atomic.acquire_lock, shutil.rmtree

    def record_lock(path, message):
        lock_paths.append(path)
        return acquire_lock(path, message)

    def record_removal(path, **keywords):
        removed_directories.append(path)
        remove_tree(path, **keywords)

    monkeypatch.setattr(atomic, "acquire_lock", record_lock)
    monkeypatch.setattr(shutil, "rmtree", record_removal)
    output_directory = tmp_path / "data"
    with contextlib.suppress(KeyError), atomic.create_staging_directory(output_directory) as path:
        with (
            pytest.raises(semisup.UserError, match="Another process"),
            atomic.create_staging_directory(output_directory),
        ):
            pass
        if should_fail:
            raise KeyError
        path.rename(output_directory)
    assert not set(lock_paths[0].parents) & set(removed_directories)
    assert list(tmp_path.iterdir()) == ([] if should_fail else [output_directory])


@pytest.mark.parametrize("url", ["gs://bucket/run", Path("s3://bucket/run")])
def test_url_is_rejected_and_creates_nothing(url, image_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for call in (
        lambda: semisup.train("quick", "data", url),
        lambda: semisup.train("quick", url, "run"),
        lambda: semisup.sweep("quick", "data", url, {"seed": [0]}),
        lambda: semisup.label("run", "images", url),
        lambda: semisup.prepare(image_directory, url),
        lambda: semisup.load_model(url),
        lambda: atomic.require_new_path(url),
    ):
        with pytest.raises(semisup.UserError, match=":// URLs are not supported"):
            call()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", ["C:/runs", "runs/gs:/a", "12:30/run", "tfds:mnist"])
def test_local_path_with_a_colon_is_accepted(path):
    assert atomic.require_local_path(path) == Path(path)


def test_concurrent_first_use_of_tfds_prepares_once(prepared_data, tmp_path, monkeypatch):
    barrier, prepared_directories = threading.Barrier(2), []

    def get_prepared_directory(name):
        barrier.wait(60)
        return tmp_path / name / "1.0.0"

    def prepare_slowly(entries, directory, *arguments, **keywords):
        prepared_directories.append(directory)
        with atomic.create_staging_directory(directory) as staging_directory:
            time.sleep(0.2)
            shutil.copytree(prepared_data, staging_directory, dirs_exist_ok=True)
            staging_directory.rename(directory)

    monkeypatch.setattr(
        preparation.tfds_catalogue, "get_prepared_directory", get_prepared_directory
    )
    monkeypatch.setattr(preparation, "prepare_entries", prepare_slowly)
    with ThreadPoolExecutor(2) as executor:
        first, second = executor.map(semisup.open_dataset, ["tfds:shapes"] * 2)
    assert len(prepared_directories) == 1
    assert first.paths == second.paths
