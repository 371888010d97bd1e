"""Any setting as plain JSON values, by which two runs are compared."""

import collections
import dataclasses
import dis
import functools
import hashlib
import inspect
import itertools
import numbers
import re
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

Description = dict[str, Any]  # a value for each path into the setting

_ROUNDING = 1e-12  # of an array's largest entry. Another CPU changes a molecule's integrals by less
_MOST = 10_000  # values. A function may capture a whole program
_CAPTURED = numbers.Number | str | Mapping | list | tuple | np.ndarray | jax.Array | types.FunctionType


def describe(value: Any) -> Description:
    """Numbers and strings stand as they are, and arrays as a `sketch`."""
    return dict(itertools.islice(_walk(value), _MOST))


@dataclasses.dataclass(frozen=True)
class Computed:
    """A result that another device may round differently, even in 32 bits."""

    array: Any


def sketch(array: Any, rounding: float = _ROUNDING) -> dict[str, Any]:
    """The shape, four sums with fixed random weights, and how far rounding may move those."""
    entries = np.nan_to_num(np.asarray(array, complex).ravel().view(float), nan=1, posinf=2, neginf=3)
    weights = np.random.RandomState(0)  # NumPy never changes this generator's numbers.
    sums = [float(weights.normal(size=len(entries)) @ entries) for _ in range(4)]
    return {"shape": list(np.shape(array)), "sums": sums, "slack": float(rounding * abs(entries).max(initial=0))}


def difference(ours: Description, theirs: Description) -> str | None:
    """The first that there is, in words. A field that only one side has comes from another version of its library."""
    for path in (path for path in ours if path in theirs):
        now, before = ours[path], theirs[path]
        if isinstance(now, dict) and isinstance(before, dict):
            if now["shape"] != before["shape"] or not np.allclose(now["sums"], before["sums"], 0, now["slack"]):
                return path
        elif now != before:
            readable = not any(isinstance(value, dict) or str(value).startswith("#") for value in (now, before))
            return f"{path or 'it'} was {before}, and is {now}" if readable else path
    return None


def _digest(data: bytes) -> str:
    return "#" + hashlib.sha256(data).hexdigest()[:24]


def _walk(root: Any) -> Iterator[tuple[str, Any]]:
    """Shallow parts first. What is not a field may hold a secret, so strings there stand as digests."""
    queue = collections.deque([("", root, list[Any](), False)])
    while queue:
        path, value, holders, private = queue.popleft()
        own, parts = _split(value)
        yield path, _digest(own.encode()) if private and isinstance(value, str) else own
        if not any(value is holder for holder in holders):
            private |= not (dataclasses.is_dataclass(value) or isinstance(value, Mapping | list | tuple))
            queue += [(f"{path}.{name}".lstrip("."), part, [*holders, value], private) for name, part in parts.items()]


def _split(value: Any) -> tuple[Any, Mapping[Any, Any]]:
    """What stands for the value itself, and its parts by name."""
    kind = type(value).__name__
    match value:
        case None | str():
            return value, {}
        case Computed():
            return sketch(value.array, 1e-4), {}
        case jax.Array() if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return _split(jax.random.key_data(value))
        case np.ndarray() | np.generic() | jax.Array() if value.dtype.kind in "biufcV":
            array = np.asarray(value)
            if array.dtype.kind in "biu" and array.ndim:
                return _digest(str(array.shape).encode() + array.astype("<i8").tobytes()), {}
            return (sketch(array), {}) if array.ndim else _split(array.item())
        case numbers.Number():
            return value if isinstance(value, int | float) and np.isfinite(float(value)) else str(value), {}
        case type() | np.dtype():
            return getattr(value, "__name__", str(value)), {}
        case Mapping():
            return _digest(str(sorted(map(str, value))).encode()), value
        case list() | tuple():
            return f"{len(value)} items", dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
        case set() | frozenset():
            return _split(sorted(value, key=repr))
        case functools.partial():
            return "partial", {"function": value.func, "arguments": value.args, **value.keywords}
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.name != "parent"]  # a linen module's scope
        return kind, {name: getattr(value, name, None) for name in names}
    if inspect.isfunction(value):
        return value.__name__, _captured(value)
    if inspect.ismethod(value):
        return value.__name__, {"self": value.__self__, "function": value.__func__}
    if hasattr(value, "__name__"):
        return str(value.__name__), {}
    leaves = jax.tree.leaves(value)
    if len(leaves) != 1 or leaves[0] is not value:
        return kind, dict(enumerate(leaves))
    if hasattr(value, "__array__") and hasattr(value, "dtype") and (array := np.asarray(value)).dtype.kind in "biufc":
        return _split(array)
    if type(value).__repr__ is object.__repr__:
        return kind, getattr(value, "__dict__", {}) | {"call": inspect.getattr_static(value, "__call__", None)}
    return _digest(re.sub(r"0x[0-9a-f]+", "", repr(value)).encode()), {}


def _captured(function: Any) -> dict[str, Any]:
    """Its defaults and its closure. In a user's own code, also the numbers in it and what it reads from its module."""
    try:
        found = inspect.getclosurevars(function)
    except ValueError:  # A cell is still empty.
        return {}
    parts = {**found.nonlocals, "defaults": function.__defaults__}
    if "-packages" in function.__code__.co_filename or str(function.__module__).startswith("qsurrogate."):
        return parts
    loaded = [step.argval for step in dis.get_instructions(function) if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT")]
    outer = {name: value for name, value in found.globals.items() if isinstance(value, _CAPTURED)}
    return outer | parts | {"literals": [value for value in loaded if isinstance(value, numbers.Number | tuple)]}
