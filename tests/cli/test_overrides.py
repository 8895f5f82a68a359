import pytest
from hypothesis import given
from hypothesis import strategies as st

from semisup.cli import main
from semisup.cli.overrides import parse_overrides


@given(
    st.dictionaries(st.from_regex(r"[a-z_.]+", fullmatch=True), st.text(min_size=1)), st.booleans()
)
def test_parse_overrides_reads_both_option_forms(expected, use_equals_sign):
    arguments = []
    for key, value in expected.items():
        arguments += [f"--config.{key}={value}"] if use_equals_sign else [f"--config.{key}", value]
    assert parse_overrides(arguments) == expected


def test_command_without_config_rejects_overrides(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["evaluate", "run", "--config.steps=3"])
    assert "unrecognized arguments: --config.steps=3" in capsys.readouterr().err
