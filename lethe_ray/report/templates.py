"""Renders the HTML templates, in which all text is escaped."""

import base64
import json
import re

import jinja2


def render_template(name: str, **values: object) -> bytes:
    loader = jinja2.PackageLoader("lethe_ray.report", ".")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    pages.filters["plain"] = lambda value: json.dumps(value, ensure_ascii=False).replace('"', "")
    pages.filters["split_at_bracket"] = lambda cell: re.split(r" (?=[(\[])", cell, maxsplit=1)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # and not sorted, since options have an order
    return pages.get_template(name).render(values).encode()
