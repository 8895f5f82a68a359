"""Renders the Jinja templates in `templates/`."""

import base64
import re
from collections.abc import Mapping

import jinja2


def render_template(name: str, variables: Mapping[str, object]) -> str:
    """Returns the rendered template. HTML templates escape their variables automatically."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("semisup.reporting", "templates"),
        autoescape=jinja2.select_autoescape(),
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["escape_markdown"] = _escape_markdown
    return environment.get_template(name).render(variables)


def _escape_markdown(value: object) -> str:
    """Escapes tags, links, emphasis and cell borders, which may occur in class and data names."""
    return re.sub(r"[\\<|*]|(?<=\])\(", r"\\\g<0>", str(value))
