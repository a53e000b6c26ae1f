"""Reads a pickle as data. Python's `pickle` is not used, so nothing that a file names is imported or called."""

import pickletools
from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple

_VALUES = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"}
_VALUES |= {"BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class NotData(Exception):
    """The name of what a pickle holds, or does, beyond plain data."""


class Name(NamedTuple):
    """Of a class or a function."""

    dotted: str


def unpickled(file: IO[bytes], known: Mapping[str, Any], persistent: Callable[[Any], Any]) -> Any:
    """The next pickle of the file. It may name only what is `known`, and a call of such a name is one of its value.

    `persistent` gives the object for an id. Damage raises a `ValueError`, a `LookupError` or a `TypeError`.
    """
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def taken(start: int) -> list[Any]:
        items, stack[start:] = stack[start:], []
        return items

    def name(module: Any, inner: Any) -> Name:
        if (dotted := ".".join([module, inner])) not in known:
            raise NotData(dotted)
        return Name(dotted)

    for opcode, argument, _ in pickletools.genops(file):
        match opcode.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case code if code in _VALUES:
                stack.append(argument)
            case code if code in _CONSTANTS:
                stack.append(_CONSTANTS[code])
            case code if code in _TUPLES:
                stack.append(tuple(taken(len(stack) - _TUPLES[code])))
            case "MARK":
                marks.append(len(stack))
            case "TUPLE":
                stack.append(tuple(taken(marks.pop())))
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "APPEND" | "APPENDS":
                items = taken(marks.pop() if opcode.name == "APPENDS" else -1)
                list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = taken(marks.pop() if opcode.name == "SETITEMS" else -2)
                dict.update(stack[-1], as_dict(zip(items[::2], items[1::2], strict=True)))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "GLOBAL" | "INST":
                stack.append(name(*str(argument).split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(name(*taken(-2)))
            case "REDUCE":
                function, arguments = taken(-2)
                if not isinstance(function, Name):
                    raise TypeError("it calls what is no function")
                stack.append(known[function.dotted](*arguments))
            case "BUILD":  # attributes, such as the versions of a state dict's modules
                stack.pop()
            case "BINPERSID":
                stack.append(persistent(stack.pop()))
            case code:
                raise NotData(f"the instruction {code}")
    (found,) = stack
    return found


def as_dict(pairs: Any = ()) -> dict[Any, Any]:
    """Hashing a key of nested tuples could take any time, so keys are strings and numbers."""
    found = {}
    for key, value in pairs:
        if not isinstance(key, str | int):
            raise TypeError("a key is neither a string nor a number")
        found[key] = value
    return found
