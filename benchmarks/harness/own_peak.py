"""A process's own peak memory."""

import re
import resource
import sys
from pathlib import Path


def own_peak() -> int:
    """In bytes. On Linux, `getrusage` would give the parent's peak if that was higher."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
