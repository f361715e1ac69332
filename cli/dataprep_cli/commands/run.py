"""`dataprep run`."""

import importlib
import sys
from collections import Counter

from dataprep_cli.declaring import Command
from dataprep_cli.terminal import say
from dataprep_kit.commands.run import RecipeRun, StepRun, run

_PLANS = {"new": "write", "resume": "resume", "update": "update", "up to date": "up to date:"}


def _command(step: StepRun) -> Command:
    command: Command = importlib.import_module(f"{__package__}.{step.command}").COMMAND
    return command


def _report(result: RecipeRun) -> bool:
    for step in result.steps:
        if step.result is not None:
            _command(step).report(step.result)
        if step.status == "failed":
            say(f"error: step {step.name!r} failed, so the recipe stopped there", "red")
    return result.ok


def _show(result: RecipeRun) -> None:
    if result.dry_run:
        _show_plan(result)
        return
    for step in result.steps:
        if step.result is not None:
            say(f"== {step.name} ({step.command})", "bold cyan", sys.stdout)
            _command(step).show(step.result)
            say("", "", sys.stdout)
    counts = Counter(step.status for step in result.steps)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    say(f"Steps: {tally}, in {result.seconds:.1f} s", "green" if result.ok else "red", sys.stdout)


def _show_plan(result: RecipeRun) -> None:
    say(f"Dry run: the plan of {result.recipe}", "bold", sys.stdout)
    width = max(len(step.name) for step in result.steps)
    for number, step in enumerate(result.steps, 1):
        plan = f"{_PLANS.get(step.status, 'make')} {step.output}" if step.output else "run"
        if step.needs and step.status != "up to date":
            plan += f", after {', '.join(step.needs)}"
        say(f"{number:>3}. {step.name:<{width}}  {step.command:<8}  {plan}", "", sys.stdout)


COMMAND = Command(
    run,
    _show,
    examples=[
        "dataprep run recipe.yaml --dry-run",
        "dataprep run recipe.yaml --set corpus=crawl/ --set tokens.seq-len=4096",
    ],
    report=_report,
)
