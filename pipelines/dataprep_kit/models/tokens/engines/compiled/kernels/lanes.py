"""BPE on many short words side by side, so that each one's wait for memory is spent on the others.

A word has a lane, which is a linked list. Its symbols are at positions from 1 on, between two
that merge with nothing. `lanes` has four parts, with an item for each position of each lane.
"""

from dataprep_kit.models.tokens.engines.compiled.constants import (
    LANE,
    LANE_STEP,
    LANES_PART,
    LIMIT,
    WORDS_AT_ONCE,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.compiling import (
    Int32s,
    Int64s,
    compiled,
    inlined,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.instructions import least, prefetch
from dataprep_kit.models.tokens.engines.compiled.kernels.tables import expect, look_up

# A position's order is the rank of its pair with the next, times LANE, plus the position. So the
# least is the pair to merge. Position 0 has no previous one, and holds the last position there.
IDS, _ORDERS, _NEXT, _PREVIOUS = range(0, 4 * LANES_PART, LANES_PART)
_EDGE = LIMIT - 1  # an id that no vocabulary has
_NO_PAIR = LIMIT * LANE
_POSITION, _POSITION_BITS = LANE - 1, LANE.bit_length() - 1


@inlined
def open_lane(lanes: Int32s, lane: int, count: int, ranks: Int64s) -> int:
    """Link `count` ids that are in place already. Returns where the next lane starts."""
    lanes[lane + IDS], lanes[lane + IDS + count + 1] = _EDGE, _EDGE
    for at in range(lane + IDS + 1, lane + IDS + count):
        expect(ranks, lanes[at], lanes[at + 1])
    step = 0
    while step <= count + 1:
        for at in range(LANE_STEP):
            lanes[lane + _ORDERS + step + at] = _NO_PAIR
            lanes[lane + _NEXT + step + at] = step + at + 1
            lanes[lane + _PREVIOUS + step + at] = step + at - 1
        step += LANE_STEP
    lanes[lane + _PREVIOUS] = count
    return lane + step


@compiled
def merge_side_by_side(
    lanes: Int32s, unfinished: Int64s, count: int, ranks: Int64s, merged: Int32s
) -> None:
    """As `merge`, for `count` lanes in `unfinished`, whose second half gets their least orders."""
    for number in range(count):
        lane = unfinished[number]
        for at in range(1, lanes[lane + _PREVIOUS]):
            _order(lanes, lane, at, at + 1, ranks)
    while count:
        left = 0
        for number in range(count):
            lane = unfinished[number]
            best = least(lanes, lane + _ORDERS)
            for step in range(LANE_STEP, lanes[lane + _PREVIOUS], LANE_STEP):
                best = min(best, least(lanes, lane + _ORDERS + step))
            unfinished[left], unfinished[WORDS_AT_ONCE + left] = lane, best
            prefetch(merged, best >> _POSITION_BITS)
            left += best < _NO_PAIR
        count = left
        for number in range(count):
            lane, best = unfinished[number], unfinished[WORDS_AT_ONCE + number]
            at, new = best & _POSITION, merged[best >> _POSITION_BITS]
            gone = lanes[lane + _NEXT + at]
            before, after = lanes[lane + _PREVIOUS + at], lanes[lane + _NEXT + gone]
            lanes[lane + IDS + at], lanes[lane + _ORDERS + gone] = new, _NO_PAIR
            lanes[lane + _NEXT + at], lanes[lane + _PREVIOUS + after] = after, at
            expect(ranks, lanes[lane + IDS + before], new)
            expect(ranks, new, lanes[lane + IDS + after])
        for number in range(count):
            lane, at = unfinished[number], unfinished[WORDS_AT_ONCE + number] & _POSITION
            _order(lanes, lane, lanes[lane + _PREVIOUS + at], at, ranks)
            _order(lanes, lane, at, lanes[lane + _NEXT + at], ranks)


@inlined
def _order(lanes: Int32s, lane: int, left: int, right: int, ranks: Int64s) -> None:
    rank = look_up(ranks, lanes[lane + IDS + left], lanes[lane + IDS + right])
    lanes[lane + _ORDERS + left] = rank * LANE + left


@inlined
def ids_of_lane(lanes: Int32s, lane: int, out: Int32s, first: int) -> int:
    """Returns how many it wrote."""
    count, at = 0, 1
    while lanes[lane + IDS + at] != _EDGE:
        out[first + count] = lanes[lane + IDS + at]
        count, at = count + 1, lanes[lane + _NEXT + at]
    return count
