"""Holds the arguments of the Python interface to their annotations."""

import functools
import inspect
import os
import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, PlainValidator, TypeAdapter, ValidationError

from warpsmith.errors import InputError


def _expanded(path: object) -> str:
    """As text, since `./gemm` is a folder where `gemm` may be a bundled name."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError("it should be a path or a name")
    return os.path.expanduser(os.fsdecode(path))  # noqa: PTH111 (never raises)


type PathLike = Annotated[str | Path, PlainValidator(_expanded)]
ANY_CLASS = ConfigDict(arbitrary_types_allowed=True)


def validated[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Unlike pydantic's `validate_call`, this costs nothing at import, and leaves the settings to `Settings`."""

    @functools.wraps(function)
    def call(*positional: P.args, **named: P.kwargs) -> R:
        bound = inspect.signature(function).bind(*positional, **named)
        for name, value in bound.arguments.items():
            parameter = bound.signature.parameters[name]
            if value is None and parameter.default is not parameter.empty:  # as for a setting
                bound.arguments[name] = parameter.default
            elif parameter.kind is not parameter.VAR_KEYWORD:
                try:
                    bound.arguments[name] = TypeAdapter(parameter.annotation, config=ANY_CLASS).validate_python(value)
                except ValidationError as error:
                    cause = error.errors()[0]["msg"].removeprefix("Value error, ")
                    raise InputError(f"bad value {reprlib.repr(value)} for `{name}`: {cause}") from None
        return function(*bound.args, **bound.kwargs)

    return call
