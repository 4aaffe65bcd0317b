"""Giving a user's file its shape, with errors that say how to mend it."""

import re
from typing import TypeVar

import msgspec
from msgspec import inspect

T = TypeVar("T")

_UNKNOWN_KEY = re.compile(r"Object contains unknown field `(.*?)`(?: - at `([\w.]+)`)?", re.DOTALL)


def convert(fields: object, shape: type[T]) -> T:
    """A ValueError says what is wrong."""
    try:
        return msgspec.convert(fields, shape)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`")
    if unknown := _UNKNOWN_KEY.fullmatch(problem):
        key, table = unknown.groups()
        if keys := _keys_of(inspect.type_info(shape), table.split(".") if table else []):
            place = f"[{table}]" if table else "it"
            problem = f"{place} has the unknown key `{key}`; the keys are {', '.join(keys)}"
    elif re.match(r"Expected `array[^`]*`, got `str`", problem):
        problem += '; write it as a list of words, such as ["sleep", "1"]'
    raise ValueError(problem)


def _keys_of(shape: inspect.Type, path: list[str]) -> list[str]:
    """Of the table at this path, if it is a plain one."""
    match shape:
        case inspect.UnionType(types=(table, inspect.NoneType())):
            return _keys_of(table, path)
        case inspect.StructType():
            fields = {field.encode_name: field.type for field in shape.fields}
            return _keys_of(fields[path[0]], path[1:]) if path else list(fields)
    return []
