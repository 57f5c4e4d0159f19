"""`${env:NAME}`, `${NAME}` and `${env:NAME:-default}`, as the Collector spells them."""

import os
import re

_ESCAPE_OR_REFERENCE = re.compile(r"\$\$|\$\{((?:[^${}]|\$\$|\$\{[^{}]*\})*)\}")
_VARIABLE = re.compile(r"([A-Za-z_]\w*)|env:([A-Za-z_]\w*)(?::-(.*))?", re.ASCII | re.DOTALL)


def is_one_reference(text: str) -> bool:
    return text != "$$" and bool(_ESCAPE_OR_REFERENCE.fullmatch(text))


def substitute(text: str) -> str:
    """Raises `ValueError`. A variable's value is taken as it is, so a password may hold any character."""
    return _ESCAPE_OR_REFERENCE.sub(lambda match: "$" if match[1] is None else _look_up(match[1]), text)


def _look_up(reference: str) -> str:
    match = _VARIABLE.fullmatch(reference)
    if not match:
        raise ValueError("expected ${env:NAME} or ${env:NAME:-default}; for a plain $, write $$")
    name, default = match[1] or match[2], match[3]
    if name in os.environ:
        return os.environ[name]
    if default is None:
        raise ValueError(f"the environment variable {name} is not set; set it, or write ${{env:{name}:-default}}")
    return substitute(default)
