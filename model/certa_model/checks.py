"""Checks of single values, which raise InvalidArgument naming the value and what is allowed."""

from collections.abc import Collection
from numbers import Integral, Real
from types import NoneType

from certa_model.errors import InvalidArgument, shown

# The types are given as tuples, since writing a union makes one each time.


def check_integer(name: str, value: object, lowest: int, highest: int) -> None:
    if not isinstance(value, (int, Integral)) or not lowest <= int(value) <= highest:
        raise InvalidArgument(
            f"{name} must be an integer from {lowest:,} to {highest:,}, not {shown(value)}"
        )


def check_number(name: str, value: object, lowest: float, highest: float) -> None:
    if not isinstance(value, (float, Real)) or value < lowest or not value <= highest:
        raise InvalidArgument(
            f"{name} must be a number from {lowest:g} to {highest:g}, not {shown(value)}"
        )


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not isinstance(value, (str, int, NoneType, Integral)) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise InvalidArgument(f"{name} must be one of {listed}, not {shown(value)}")


def check_text(name: str, value: object, most_characters: int = 1_024) -> None:
    if not isinstance(value, str):
        raise InvalidArgument(f"{name} must be a string, not {shown(value)}")
    if len(value) > most_characters:
        raise InvalidArgument(
            f"{name} has {len(value):,} characters; the limit is {most_characters:,}"
        )
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InvalidArgument(f"{name} is not valid Unicode: {error.reason}") from None


def check_list(name: str, value: object, most_items: int) -> None:
    if not isinstance(value, (list, tuple)):
        raise InvalidArgument(f"{name} must be a list, not {shown(value)}")
    if len(value) > most_items:
        raise InvalidArgument(f"{name} has {len(value):,} items; the limit is {most_items:,}")
