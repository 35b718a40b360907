"""The public API is the one in public-api.txt. Run this file to write that listing anew.

A line may be added to the listing in any release. Changing or removing one can break a program.
"""

import inspect
import typing
from pathlib import Path

import nearwire
import nearwire.aio

LISTING = Path(__file__).with_name("public-api.txt")
PROTOCOLS = {"aenter", "aexit", "bytes", "enter", "exit", "getitem", "len"}


def parameter(it):
    return str(it.replace(annotation=it.empty))


def function(name, value):
    """A keyword has a line of its own, so that adding one changes no line."""
    parameters = [it for it in inspect.signature(value).parameters.values() if it.name != "self"]
    positional = ", ".join(parameter(it) for it in parameters if it.kind != it.KEYWORD_ONLY)
    yield f"{'async ' * inspect.iscoroutinefunction(value)}def {name}({positional})"
    yield from (f"keyword {name}: {parameter(it)}" for it in parameters if it.kind == it.KEYWORD_ONLY)


def members(name, kind):
    own = [it for it in kind.__mro__ if it.__module__.startswith("nearwire")]
    for member in sorted({member for it in own for member in [*vars(it), *inspect.get_annotations(it)]}):
        value = getattr(kind, member, None)
        if member.startswith("__") and member.strip("_") in PROTOCOLS:
            yield f"def {name}.{member}"
        elif not member.startswith("_"):
            is_method = inspect.isroutine(value) and not hasattr(value, "attrname")
            yield from function(f"{name}.{member}", value) if is_method else [f"attribute {name}.{member}"]


def lines(name, value):
    if typing.is_typeddict(value):
        yield from (f"key {name}: {key}" for key in sorted(value.__annotations__))
    elif isinstance(value, type):
        yield f"class {name}"
        if issubclass(value, Exception):
            yield from (f"base {name}: {it.__name__}" for it in value.__bases__)
        elif value.__name__ in ("Address", "Endpoint", "Filter", "Tag"):
            yield from function(name, value)
        yield from members(name, value) if value is nearwire.Error or not issubclass(value, Exception) else []
    else:
        yield from function(name, value) if callable(value) else [f"attribute {name}"]


def listing():
    named = [(f"{it.__name__}.{name}", getattr(it, name)) for it in (nearwire, nearwire.aio) for name in it.__all__]
    with nearwire.Endpoint() as endpoint:
        me = endpoint.connect(endpoint.address)
        counters = {"Endpoint": list(endpoint.counters), "Peer": list(me.counters)}
        named.append(("nearwire.Group.start", type(endpoint.group([me]).start)))
    keys = [f"key nearwire.{owner}.counters: {key}" for owner, keys in counters.items() for key in sorted(keys)]
    return [line for name, value in named for line in lines(name, value)] + keys


def test_the_api_is_as_listed():
    assert listing() == LISTING.read_text().splitlines()


if __name__ == "__main__":
    LISTING.write_text("".join(f"{line}\n" for line in listing()))
