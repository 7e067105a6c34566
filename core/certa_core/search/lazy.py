"""Attributes that are worked out on first use, for objects that one thread owns."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):
    """`functools.cached_property` without its lock, which Python 3.11 shares among all instances.

    Under that lock, every request would wait for the others' searches.
    """

    def __init__(self, work: Callable[[Any], T]) -> None:
        self._work = work

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        value = instance.__dict__[self._work.__name__] = self._work(instance)
        return value
