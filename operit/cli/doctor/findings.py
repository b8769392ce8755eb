"""What a check has to say."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct, frozen=True):
    check: str
    state: Literal["ok", "warning", "fault"]
    detail: str
    remedy: str = ""  # what to type, unless the detail is an error that says so itself
