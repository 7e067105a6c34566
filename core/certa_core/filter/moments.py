"""Reads ISO 8601 dates and times to the nanosecond, never consulting the local time zone."""

import datetime
import re
from fractions import Fraction
from typing import NamedTuple

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_MICROSECOND = datetime.timedelta(microseconds=1)
# Python's parser drops these digits.
_AFTER_MICROSECONDS = re.compile(r"[.,]\d{6}(\d{1,9})")


class Moment(NamedTuple):
    """Seconds since the epoch or, for a time of day, since midnight."""

    seconds: Fraction
    of_day: bool


def read_instant(text: str) -> Moment:
    moment = datetime.datetime.fromisoformat(text)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=datetime.UTC)
    microseconds = Fraction((moment - _EPOCH) // _MICROSECOND)
    if digits := _AFTER_MICROSECONDS.search(text):
        microseconds += Fraction(f"0.{digits[1]}")
    return Moment(microseconds / 10**6, of_day=False)


def read_date(text: str) -> Moment:
    return read_instant(datetime.date.fromisoformat(text).isoformat())


def read_time_of_day(text: str) -> Moment:
    return Moment(read_instant(f"1970-01-01T{text}").seconds, of_day=True)
