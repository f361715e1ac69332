"""The functions that become machine code. This package is imported only to compile them.

They allocate nothing, raise nothing and check no index: callers size every array.
"""

from typing import Any

from dataprep_kit.models.tokens.engines.compiled.kernels import encode, segments, tables
from dataprep_kit.models.tokens.engines.compiled.kernels.compiling import compile_kernel
from dataprep_kit.models.tokens.engines.compiled.machine_code import Kernel

_CALLED_FROM_PYTHON = (
    encode.encode,
    encode.mark_whole_words,
    segments.cut_at_tokens,
    segments.find_new_characters,
    segments.replace_characters,
    tables.fill_pairs,
    tables.fill_trie,
)


def compile_all(machine: Any) -> dict[str, Kernel]:
    return {kernel.__name__: compile_kernel(kernel, machine) for kernel in _CALLED_FROM_PYTHON}
