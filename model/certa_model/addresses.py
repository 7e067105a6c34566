"""Network addresses, as servers listen on them and clients dial them."""

import ipaddress
import re
from typing import NamedTuple

from certa_model.errors import InvalidArgument, shown

_HOST_AND_PORT = re.compile(r"(?:([A-Za-z0-9_.-]+)|\[([0-9A-Fa-f:.]+)\]):([0-9]{1,5})")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        parts = _HOST_AND_PORT.fullmatch(text)
        if not parts or int(parts[3]) > 65_535:
            raise InvalidArgument(
                f"expected host:port, such as 127.0.0.1:50051 or [::1]:50051, not {shown(text)}"
            )
        return cls(parts[1] or parts[2], int(parts[3]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
