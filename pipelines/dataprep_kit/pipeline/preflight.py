"""What comes before a pass over the input, whether its rows are then written or printed."""

from __future__ import annotations

from dataprep_kit.executors.base import Executor
from dataprep_kit.formats.reading.sources import Inputs, Source
from dataprep_kit.outputs.workspace import SCRATCH, Workspace
from dataprep_kit.pipeline.input_checksums import check_checksums
from dataprep_kit.pipeline.job_maker import JobMaker


def check_inputs(
    inputs: Inputs, maker: JobMaker, executor: Executor, workspace: Workspace
) -> list[Source]:
    """Refuse files that are damaged or out of a worker's reach. Returns all, with the stages'."""
    every = [inputs, *(each for setup in maker.setups for each in setup.inputs)]
    sources = [source for each in every for source in each.sources]
    sizes = {source.path: None if source.once else source.size for source in sources}
    executor.check_reach(sizes, workspace.path(SCRATCH))
    for each in every:
        check_checksums(each.outputs, executor)
    return sources
