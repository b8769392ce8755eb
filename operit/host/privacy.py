"""Whether a file is its owner's alone."""

import sys
from pathlib import Path


def is_open_to_others(path: Path) -> bool:
    """On Windows, modes say nothing: the profile folder's access list protects all that is in it."""
    return sys.platform != "win32" and bool(path.stat().st_mode & 0o077)
