"""Registered things written as text, such as `rotate(degrees=30)+filter_median`. Nothing is evaluated."""

import ast
from collections.abc import Mapping
from typing import Any

from shieldwall.errors import InputError

Call = tuple[str, dict[str, Any]]

MAX_LENGTH = 2000


def parse_calls(text: str) -> list[Call]:
    """The names joined by `+`, each with its parameters."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"A name with its parameters takes at most {MAX_LENGTH} characters.")
    try:
        return _calls(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InputError(f"Cannot read {text!r}. Write a name, or name(key=value, ...).") from None


def parse_call(text: str) -> Call:
    first, *others = parse_calls(text)
    if others:
        raise InputError(f"Expected one name, not several: {text!r}.")
    return first


def format_call(name: str, parameters: Mapping[str, Any]) -> str:
    arguments = ", ".join(f"{key}={value!r}" for key, value in parameters.items())
    return f"{name}({arguments})" if arguments else name


def _calls(node: ast.expr) -> list[Call]:
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return _calls(left) + _calls(right)
        case ast.Name(name):
            return [(name, {})]
        case ast.Call(ast.Name(name), [], keywords):
            return [(name, {str(each.arg): _value(each.value) for each in keywords})]
    raise ValueError


def _value(node: ast.expr) -> Any:
    # Shells eat quotes, so a bare word is text; budgets are often fractions, as in 8/255.
    match node:
        case ast.Name(word):
            return word
        case ast.BinOp(ast.Constant(int(top)), ast.Div(), ast.Constant(int(bottom))) if bottom:
            return top / bottom
    return ast.literal_eval(node)
