"""Starting a call, and checking the arguments that many calls share."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from math import inf

from certa_model.call import Call, Progress
from certa_model.checks import check_number
from certa_model.errors import InvalidArgument, shown
from certa_model.options import Filter

type OnProgress = Callable[[Progress], None]
type Params = Mapping[str, object]

# Set by a caller who may want to cancel, to be handed each call as it starts.
on_start: ContextVar[Callable[[Call], None] | None] = ContextVar("on_start", default=None)


def start_call(timeout: float | None, progress: OnProgress | None = None) -> Call:
    if timeout is not None:
        check_number("timeout", timeout, -inf, inf)
        timeout = max(timeout, 0)
    call = Call(timeout, progress)
    if (announce := on_start.get()) is not None:
        announce(call)
    return call


def as_filter(where: str | None, params: Params | None) -> Filter | None:
    if where is None:
        if params:
            raise InvalidArgument("params= gives the values of a filter, but there is no where=")
        return None
    if not isinstance(where, str):
        raise InvalidArgument(f"where must be a SQL predicate in a string, not {shown(where)}")
    return Filter(where, params)


def as_columns(argument: str, names: Iterable[str]) -> list[str]:
    """Take one name, or any collection of names."""
    if isinstance(names, str):
        return [names]
    if not isinstance(names, Iterable):
        raise InvalidArgument(f"{argument} must be a list of column names, not {shown(names)}")
    return list(names)
