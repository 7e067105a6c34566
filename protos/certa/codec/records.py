"""Converts a dataclass to the message whose fields have the same names, and back.

A field at its default is left off the wire and takes the dataclass's default on arrival. So each
default is written once, and the work is in proportion to the fields that a caller set.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from certa_model.errors import InvalidArgument

type Fields = dict[str, Any]

# What encoders and protobuf raise for a value of the wrong type or range.
ENCODING_ERRORS = (TypeError, ValueError, LookupError, AttributeError, OverflowError)


class Conversion(NamedTuple):
    """How a field's value changes on its way to the wire and back. None leaves it as it is."""

    encode: Callable[[Any], Any] | None = None
    decode: Callable[[Any], Any] | None = None
    wire_name: str | None = None


def choice(name: str, *values: object) -> Conversion:
    """Convert an enum, given what its numbers stand for from 1 on."""
    numbers = {value: number for number, value in enumerate(values, 1)}

    def decode(number: int) -> object:
        if not 1 <= number <= len(values):
            raise InvalidArgument(f"{name} has the unknown enum value {number}")
        return values[number - 1]

    return Conversion(numbers.__getitem__, decode)


def encode_strings(values: Iterable[str]) -> Fields:
    return {"values": values}


STRING_LIST = Conversion(encode_strings, lambda message: message.values[:])
LIST = Conversion(decode=list)


class RecordCodec[Record]:
    """`empty` gives the value of each required field for which the wire has nothing."""

    def __init__(
        self,
        record: type[Record],
        message: type[Message],
        empty: Fields,
        conversions: Mapping[str, Conversion],
    ) -> None:
        self._record = record
        self._empty = empty
        fields = dataclasses.fields(record)  # type: ignore[arg-type]
        self._values = attrgetter(*(field.name for field in fields))
        self._encoders = []
        self._decoders: dict[Any, tuple[str, Callable[[Any], Any] | None]] = {}
        for field in fields:
            encode, decode, wire_name = conversions.get(field.name, Conversion())
            descriptor = message.DESCRIPTOR.fields_by_name[wire_name or field.name]
            if descriptor.type == FieldDescriptor.TYPE_BOOL:
                encode = bool  # the engine also takes 0 and 1
            self._encoders.append((descriptor.name, field.default, encode))
            self._decoders[descriptor] = field.name, decode

    def also_read(self, descriptor: Any, name: str, decode: Callable[[Any], Any]) -> None:
        """Accept a second wire form of the field `name`."""
        self._decoders[descriptor] = name, decode

    def encode(self, record: Record) -> Fields:
        fields = {}
        for value, (name, default, encode) in zip(self._values(record), self._encoders):  # noqa: B905
            if value is not default:
                if value is None:
                    raise TypeError(f"{name} cannot be None")
                fields[name] = encode(value) if encode else value
        return fields

    def decode(self, message: Message) -> Record:
        arguments = self._empty.copy()
        for descriptor, value in message.ListFields():
            name, decode = self._decoders[descriptor]
            arguments[name] = decode(value) if decode else value
        return self._record(**arguments)
