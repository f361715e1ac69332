"""BOS and EOS: where documents must have them, and where they must not."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from dataprep_kit.formats.checks.tokens import Numbers, Run, TokenChecks


def check_documents(
    checks: TokenChecks, run: Run, starts: Numbers, ends: Numbers, rows: Numbers
) -> None:
    """Check documents whose start, end and row are known."""
    rules, ids = checks.rules, run.ids.values
    prefix, suffix = rules.prefix * run.opens, rules.suffix * run.closes
    needs_start = needs_end = np.ones(len(rows), bool)
    if rules.seq_len:
        # A row's end may cut a document anywhere, and best-fit puts the rest anywhere in a row.
        needs_start = (starts != run.ids.boundaries[rows]) & rules.concatenated
        needs_end = ends != run.ids.boundaries[rows] + rules.seq_len
    sizes = ends - starts
    placed: dict[int, int] = {}
    for role, marks, needed in (("bos", prefix, needs_start), ("eos", suffix, needs_end)):
        if not marks:
            continue
        lacking = np.zeros(len(rows), bool)
        for depth, mark in enumerate(marks if role == "bos" else marks[::-1]):
            at = starts + depth if role == "bos" else ends - (depth + 1)
            there = _holds(ids, at, mark) & (sizes > depth)
            placed[mark] = placed.get(mark, 0) + int(np.count_nonzero(there))
            if not (depth and rules.seq_len):
                lacking |= needed & ~there
        checks.tally.count(f"{role}-present", int(np.count_nonzero(needed)))
        verb = "start" if role == "bos" else "end"
        cause = f"a document does not {verb} with {_named(role, marks)}"
        checks.fault(f"{role}-present", rows[lacking], cause)
        checks.tally.count(f"{role}-once", len(rows) * (rules.repeats != "nowhere"))
    if rules.repeats == "anywhere":
        for mark in dict.fromkeys(rules.prefix + rules.suffix):
            # Counting is quick, so only a surplus is looked for. One id may be both ends at once.
            overlap = mark in prefix and mark in suffix and (sizes < len(prefix + suffix)).any()
            if overlap or np.count_nonzero(ids == mark) > placed.get(mark, 0):
                _strays(checks, run, starts, ends, mark)
    elif rules.repeats == "doubled":
        roomy = sizes > len(prefix) + len(suffix)
        for role, marks, at in (("bos", prefix, starts), ("eos", suffix, ends - 1)):
            if marks:
                inward, mark = (len(marks), marks[-1]) if role == "bos" else (-len(marks), marks[0])
                twice = roomy & _holds(ids, at + inward, mark)
                checks.fault(f"{role}-once", rows[twice], f"{_named(role, (mark,))} is doubled")


def _strays(checks: TokenChecks, run: Run, starts: Numbers, ends: Numbers, mark: int) -> None:
    """Report each document that has `mark` anywhere but at its ends."""
    rules, at = checks.rules, np.flatnonzero(run.ids.values == mark)
    if not len(starts):
        return
    document = np.searchsorted(starts, at, "right") - 1
    after, left = at - starts[document], ends[document] - at
    stray = (document >= 0) & (left > 0)  # or it is padding
    if mark in rules.prefix and run.opens:
        stray &= after >= len(rules.prefix)
    if mark in rules.suffix and run.closes:
        stray &= left > len(rules.suffix)
    as_bos = (mark not in rules.suffix) | ((mark in rules.prefix) & (after < left))
    for role, chosen in (("bos", stray & as_bos), ("eos", stray & ~as_bos)):
        _, first = np.unique(document[chosen], return_index=True)
        cause = f"{_named(role, (mark,))} is doubled, or inside a document"
        checks.fault(f"{role}-once", checks.rows_at(at[chosen][first]), cause)


def check_unmarked(checks: TokenChecks, run: Run) -> None:
    """Check packed rows that do not mark their documents, by comparing neighbouring ids."""
    rules, ids, boundaries = checks.rules, run.ids.values, run.ids.boundaries
    bos, eos = next(iter(rules.prefix), None), next(reversed(rules.suffix), None)
    if rules.repeats == "nowhere" or set(rules.prefix) & set(rules.suffix):
        return
    paired = rules.repeats == "anywhere" and bos is not None and eos is not None
    if bos is not None and len(at := _suspects(checks, "bos", ids == bos, paired)):
        at = _before_padding(checks, run, at[at != boundaries[checks.rows_at(at)]], bos)
        cause = f"{_named('bos', (bos,))} is doubled"
        checks.fault("bos-once", checks.rows_at(at[ids[at - 1] == bos]), cause)
        if paired:
            checks.tally.count("eos-present", len(at))
            lacking = at[(ids[at - 1] != eos) & (ids[at - 1] != bos)]
            cause = f"a document does not end with {_named('eos', rules.suffix)}"
            checks.fault("eos-present", checks.rows_at(lacking), cause)
    # Best-fit may put the last token of a long document straight after another's.
    if eos is None or not rules.concatenated:
        return
    if len(at := _suspects(checks, "eos", ids == eos, paired) + 1):
        at = at[at != boundaries[checks.rows_at(at - 1) + 1]]
        twice = _before_padding(checks, run, at[ids[at] == eos], eos)
        checks.fault("eos-once", checks.rows_at(twice), f"{_named('eos', (eos,))} is doubled")
        if paired:
            checks.tally.count("bos-present", len(at))
            lacking = at[(ids[at] != bos) & (ids[at] != eos) & (ids[at] != rules.pad)]
            cause = f"a document does not start with {_named('bos', rules.prefix)}"
            checks.fault("bos-present", checks.rows_at(lacking), cause)


def _suspects(checks: TokenChecks, role: str, is_mark: Numbers, paired: bool) -> Numbers:
    """Count a delimiter, and return all its positions unless none of them can be a fault.

    Listing them takes longer than all the other checks of an id together.
    """
    checks.tally.count(f"{role}-once", int(np.count_nonzero(is_mark)))
    if paired or (is_mark[1:] & is_mark[:-1]).any():
        return np.flatnonzero(is_mark)
    return np.zeros(0, np.intp)


def _before_padding(checks: TokenChecks, run: Run, at: Numbers, mark: int) -> Numbers:
    """Leave out the positions in `at` that are padding: `mark` repeated to the row's end."""
    if mark != checks.rules.pad or not len(at):
        return at
    ends = run.ids.boundaries[checks.rows_at(at) + 1]
    inside: Numbers = at[np.searchsorted(at, ends) - np.arange(len(at)) != ends - at]
    return inside


def _holds(ids: Numbers, at: Numbers, mark: int) -> Numbers:
    return ids.take(at, mode="clip") == mark if len(ids) else np.zeros(len(at), bool)


def _named(role: str, marks: tuple[int, ...]) -> str:
    return f"{role.upper()} ({', '.join(map(str, marks))})"
