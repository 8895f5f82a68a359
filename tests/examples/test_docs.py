"""The manual's Python examples, as they are written, and its lists of parameters."""

import inspect
import re
from pathlib import Path

import pytest

import semisup
from semisup.cli import main
from semisup.methods import METHODS
from tests import generated
from tests.examples import manual

PUBLIC_FUNCTIONS = [name for name in dir(semisup) if name.islower() and name[0] != "_"]


def test_own_method_example_learns_and_predicts_without_its_file(
    prepared_data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("DATA").symlink_to(prepared_data)
    Path("agreement.py").write_text(manual.read_python_example("own-method.md"))
    [(arguments, _)] = manual.read_commands("own-method.md", generated.LEARNING_OVERRIDES)
    assert main(arguments) == 0

    assert semisup.evaluate("RUN")["accuracy"] > 0.9
    rows = generated.read_metric_rows(Path("RUN"))
    assert any(0 < row["accepted"] < 1 and row["unlabelled_loss"] > 0 for row in rows)
    Path("agreement.py").unlink()
    assert len(semisup.predict("RUN", generated.make_arrays(2)[0])) == 2


def test_python_api_example_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(manual.read_python_example("python.md"), namespace := {})
    assert namespace["result"]["test"]["accuracy"] > 0.4


def test_config_file_example_loads(tmp_path):
    (tmp_path / "custom.py").write_text(manual.read_python_example("config.md"))
    config = semisup.load_config(f"{tmp_path}/custom.py:64", {"method": "vat"})
    assert (config.image_size, config.steps) == (64, semisup.load_config("quick:vat").steps)


def test_every_method_and_option_is_documented():
    rows = manual.read_page("methods.md").splitlines()
    for name, factory in METHODS.items():
        row = next(row for row in rows if row.startswith(f"| `{name}` |"))
        for option in inspect.signature(factory).parameters:
            assert f"`{option}=" in row, (name, option)


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_documented_signature_matches_the_function(name):
    section = re.search(rf"^### {name}\n.*?(?=^##|\Z)", manual.read_page("python.md"), re.S | re.M)
    documented, _, description = section[0].partition("```python\n")[2].partition("```")
    signature = inspect.signature(getattr(semisup, name))
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    expected = f"{name}{inspect.Signature(parameters)}".replace("'", '"')
    assert " ".join(documented.split()) == expected
    assert [p.name for p in parameters if f"`{p.name}`" not in description] == []
