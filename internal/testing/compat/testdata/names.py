"""Prints what a user of the p2pnode package may rely on, one fact a line."""

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

import p2pnode


def arguments(name: str, function: Callable[..., Any]) -> Iterator[str]:
    parameters = inspect.signature(function).parameters.values()
    yield f"{name} needs {[p.name for p in parameters if p.default is p.empty]}"
    for position, p in enumerate(parameters):
        if p.kind is not p.POSITIONAL_ONLY:
            yield f"{name} takes {p.name}="
        if p.kind is not p.KEYWORD_ONLY:
            yield f"{name} takes {p.name} at position {position}"


def members(name: str, cls: type) -> Iterator[str]:
    yield from (f"{name} is a {base.__name__}" for base in cls.__mro__)
    assigned = re.findall(r"\bself\.([a-z]\w*)(?=[^\n(=]*= )", inspect.getsource(cls))
    for member in {*dir(cls), *assigned, *getattr(cls, "__dataclass_fields__", ())}:
        if not member.startswith("_") or member in ("__enter__", "__exit__"):
            yield f"{name}.{member}"
            if inspect.isfunction(method := getattr(cls, member, None)):
                yield from arguments(f"{name}.{member}", method)


def facts() -> Iterator[str]:
    for name in p2pnode.__all__:
        value = getattr(p2pnode, name)
        yield name
        if inspect.isclass(value):
            yield from members(name, value)
        # Only join makes a Job.
        if name != "Job" and inspect.isfunction(getattr(value, "__init__", None)):
            yield from arguments(name, value)
        if inspect.isfunction(value):
            yield from arguments(name, value)


print(*facts(), sep="\n")
