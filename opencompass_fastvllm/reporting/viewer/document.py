"""Renders a page whose security policy lets it run its own scripts and fetch nothing."""

import base64
import hashlib
import re
from importlib import resources
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from opencompass_fastvllm.reporting.viewer.packing import PackedSamples

REPORTING = "opencompass_fastvllm.reporting"
STYLES = ("viewer/theme.css", "page.css", "viewer/viewer.css")
# Each script may use those before it.
SCRIPTS = (
    "viewer/dom.js", "viewer/theme.js", "viewer/search.js", "viewer/store.js", "viewer/address.js",
    "viewer/selection.js", "viewer/formulas.js", "viewer/passage.js", "viewer/grid.js",
    "viewer/reader.js", "viewer/viewer.js", "page.js",
)  # fmt: skip


def render(template: str, packed: PackedSamples, **values: Any) -> str:
    style, script = _joined(STYLES), f'"use strict";\n{_joined(SCRIPTS)}'
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    # Escaping is what keeps a model's output from becoming markup.
    pages = Environment(
        loader=PackageLoader(REPORTING, "."), autoescape=True, undefined=StrictUndefined
    )
    pages.filters["with_code"] = _with_code
    return pages.get_template(template).render(
        policy=policy, style=style, script=script, packed=packed, **values
    )


def _with_code(message: str) -> Markup:
    """Show what one of our messages has in backticks as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(message))))


def _joined(names: tuple[str, ...]) -> str:
    return "\n".join((resources.files(REPORTING) / name).read_text("utf-8") for name in names)


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
