"""What the setups of all model stages share: one placement for the models of a run."""

from __future__ import annotations

from dataprep_kit.formats.reading.tasks import decoded_size
from dataprep_kit.models.placement import place
from dataprep_kit.models.runner import Placement
from dataprep_kit.stages.setup import Context, Run

_NO_GPU_NODE = "no node had a GPU, so this ran on CPUs; --device cuda asks the cluster for one"


class _Models:
    def __init__(self) -> None:
        self.memory = 0
        self.may_be_apart = True
        self.placements: dict[str, Placement] = {}  # by the device that was asked for


class ModelPlacer:
    """Places one stage's model. Make it with the setup, so that it knows of all the run's models.

    Every worker loads them all, so their `memory` is added up.
    """

    def __init__(
        self, run: Run, memory: int, warnings: list[str], may_be_apart: bool = False
    ) -> None:
        """`may_be_apart` says that the stage uses its model only through `Placement.call`."""
        self._run, self._warnings = run, warnings
        self._models = run.once(_Models)
        self._models.memory += memory
        self._models.may_be_apart &= may_be_apart

    def place(
        self, context: Context, device: str | None = None, may_not_load: bool = False
    ) -> Placement:
        """`device` overrules --device. `may_not_load` is as in `models.placement.place`."""
        run, models, executor = self._run, self._models, context.executor
        device = device or run.device
        if device not in models.placements:
            tasks = 1 + sum(map(decoded_size, run.sources)) // context.partition_size
            placement = place(
                device,
                models.memory,
                tasks,
                executor,
                may_not_load=may_not_load,
                may_be_apart=models.may_be_apart,
            )
            models.placements[device] = placement
            if device == "auto" and placement.device == "cpu" and run.resources.on_ray:
                self._warnings.append(_NO_GPU_NODE)
        return models.placements[device]
