"""Reading valid UTF-8."""

from dataprep_kit.models.tokens.engines.compiled.kernels.compiling import Bytes, inlined
from dataprep_kit.models.tokens.engines.compiled.kernels.instructions import widened


@inlined
def decode(data: Bytes, at: int) -> tuple[int, int]:
    """The code point that starts at `at`, and where the next one starts."""
    first = widened(data[at])
    if first < 0x80:
        return first, at + 1
    point = (first & 0x1F) << 6 | data[at + 1] & 0x3F
    if first < 0xE0:
        return point, at + 2
    point = point << 6 | data[at + 2] & 0x3F
    if first < 0xF0:
        return point, at + 3
    return (point & 0x7FFF) << 6 | data[at + 3] & 0x3F, at + 4
