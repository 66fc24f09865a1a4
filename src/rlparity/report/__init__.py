"""Results as text, JSON, pictures and HTML. Formatting only: nothing here decides anything."""

from collections.abc import Mapping
from typing import Any

import jinja2


def render(template: str, filters: Mapping[str, Any], **values: Any) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rlparity.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= filters
    return environment.get_template(template).render(**values).encode(errors="backslashreplace")
