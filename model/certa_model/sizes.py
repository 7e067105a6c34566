"""Sizes in bytes, as people write them."""

import re
from decimal import Decimal

from certa_model.errors import InvalidArgument, shown

_SIZE = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: int | str) -> int:
    """Read a size such as 1048576, "512MiB" (powers of 1,024) or "1.5 GB" (powers of 1,000)."""
    parts = _SIZE.fullmatch(str(size))
    if not parts:
        raise InvalidArgument(f"expected a size such as 512MiB or 4GiB, not {shown(size)}")
    power = "kmgt".index(parts[2].lower()) + 1 if parts[2] else 0
    return int(Decimal(parts[1]) * (1_024 if parts[3] else 1_000) ** power)
