"""Switches that select a slower way to the same results, so that the two can be compared."""

import os
from dataclasses import dataclass


@dataclass(slots=True)
class Settings:
    bulk_and: bool = os.environ.get("CERTA_FTS_BULK_AND") != "0"
    certificate: bool = os.environ.get("CERTA_FTS_CERTIFICATE") != "0"
    # Off, a search stops after its probe and may misplace ties. Only benchmarks turn it off.
    settle_ties: bool = True


settings = Settings()
