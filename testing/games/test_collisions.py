"""Hits, threats, pushes and walls at their boundaries, against a scalar float32 reference.

The reference follows the original's C#: it keeps every box, and tests all four edges. It shares
only the frame data with the engine.
"""

import collections
import dataclasses
import itertools

import numpy as np
import pytest
from numpy import float32

from footsiesgym.footsies import tables
from footsiesgym.footsies.fights import Fights
from footsiesgym.footsies.game.constants import ActionBits, ActionID
from footsiesgym.footsies.moves import MOVES
from footsiesgym.footsies.state import SEAT_NAMES

SIGNS = (1, -1)
BACK_BITS = (ActionBits.LEFT, ActionBits.RIGHT)
WALK_BITS = {ActionID.FORWARD: BACK_BITS[::-1], ActionID.BACKWARD: BACK_BITS}

# The state of a fighter in the tested frame. Stun prevents movement.
Pose = collections.namedtuple("Pose", "move_id frame is_stunned")


@dataclasses.dataclass
class Rect:
    x: float32  # the center
    y: float32
    width: float32
    height: float32

    def get_edges(self):
        return self.x - self.width / 2, self.x + self.width / 2, self.y, self.y + self.height

    def overlaps(self, other):
        left, right, bottom, top = self.get_edges()
        other_left, other_right, other_bottom, other_top = other.get_edges()
        overlaps_horizontally = other_right >= left and other_left <= right
        return overlaps_horizontally and other_top >= bottom and other_bottom <= top


class ReferenceFighter:
    def __init__(self, pose, position, sign):
        move = MOVES[pose.move_id]
        speeds = [speed for (a, b), speed in move.speeds.items() if a <= pose.frame <= b]
        speed = 0 if pose.is_stunned else move.walk_speed or sum(speeds)
        displacement = float(float32(speed)) * sign * float(float32(1 / 60))
        self.position = float32(float(position) + displacement)

        def create_rects(timed_boxes):
            return [
                Rect(self.position + float32(box.x) * sign, *map(float32, box[1:]))
                for (first, last), box in timed_boxes
                if first <= pose.frame <= last
            ]

        self.pushbox = Rect(self.position, float32(0), float32(move.pushbox_width), float32(1))
        self.hurtboxes = create_rects(move.hurtboxes)
        self.hitbox = create_rects([move.attack.hitbox] if move.attack else [])
        self.threat_box = create_rects([move.attack.threat_box] if move.attack else [])

    def translate(self, offset):
        self.position += offset
        for rect in (self.pushbox, *self.hurtboxes, *self.hitbox, *self.threat_box):
            rect.x += offset

    def touches(self, box_name, victim):
        pairs = itertools.product(getattr(self, box_name), victim.hurtboxes)
        return any(box.overlaps(hurtbox) for box, hurtbox in pairs)


def play_reference_frame(poses, positions):
    p1, p2 = fighters = list(map(ReferenceFighter, poses, positions, SIGNS, strict=True))
    span_end = p1.pushbox.x + p1.pushbox.width
    if span_end > p2.pushbox.x:
        overlap = span_end - p2.pushbox.x
        p1.translate(-overlap / 2)
        p2.translate(overlap / 2)
    for fighter in fighters:
        left, right, _, _ = fighter.pushbox.get_edges()
        if left < -5:
            fighter.translate(-5 - left)
        elif right > 5:
            fighter.translate(5 - right)
    return fighters


def play_engine_frame(cases):
    """Return the fighters [seat][field][case] after one frame of each (poses, positions)."""
    fights = Fights(len(cases))
    inputs = np.zeros((len(cases), 2), int)
    for index, (poses, positions) in enumerate(cases):
        block, lane = divmod(index, 64)
        for seat, pose in enumerate(poses):
            fighter = fights.blocks[SEAT_NAMES[seat]][block]
            fighter["position"][lane] = positions[seat]
            fighter["move"][lane] = tables.get_move_index(pose.move_id)
            fighter["length"][lane] = MOVES[pose.move_id].length
            fighter["frame"][lane] = pose.frame - (not pose.is_stunned)
            fighter["stun"][lane] = 2 * pose.is_stunned
            # Only a fighter that holds back can be threatened.
            inputs[index, seat] = WALK_BITS.get(pose.move_id, BACK_BITS)[seat]
    fights.advance(inputs)
    fields = "position", "hits_landed", "threatened"
    return [
        {field: fights.blocks[seat][field].ravel()[: len(cases)].tolist() for field in fields}
        for seat in SEAT_NAMES
    ]


def assert_engine_matches_reference(cases):
    actual = play_engine_frame(cases)
    for index, (poses, positions) in enumerate(cases):
        fighters = play_reference_frame(poses, positions)
        for seat, (fighter, opponent) in enumerate((fighters, fighters[::-1])):
            is_threatened = (
                opponent.touches("threat_box", fighter)
                and not opponent.touches("hitbox", fighter)
                and poses[seat].move_id != ActionID.FORWARD
            )
            expected = {
                "position": float(fighter.position),
                "hits_landed": fighter.touches("hitbox", opponent),
                "threatened": is_threatened,
            }
            if opponent.touches("hitbox", fighter):  # the reaction clears it
                del expected["hits_landed"]
            assert {key: actual[seat][key][index] for key in expected} == expected, cases[index]


def list_adjacent_floats(value, ulp_count):
    bits = float32(value).view(np.int32) + np.arange(-ulp_count, ulp_count + 1, dtype=np.int32)
    return list(bits.view(float32))


def find_boundary(predicate, inside, outside):
    """Bisect to a float32 at which `predicate` holds, adjacent to one at which it does not."""
    while (middle := (inside + outside) / 2) not in (inside, outside):
        inside, outside = (middle, outside) if predicate(middle) else (inside, middle)
    return inside


def list_victim_poses():
    """Return one pose for each distinct set of hurtboxes, without stun."""
    poses = {}
    for move_id in (ActionID.BACKWARD, *MOVES):
        move = MOVES[move_id]
        for frame in range(1, move.length):
            if boxes := tuple(box for (a, b), box in move.hurtboxes if a <= frame <= b):
                poses.setdefault(boxes, Pose(move_id, frame, False))
    return list(poses.values())


def test_b_attack_hits_when_boxes_share_an_edge_only_after_rounding():
    poses = Pose(ActionID.BACKWARD, 1, True), Pose(ActionID.B_ATTACK, 3, False)
    position = float32(0.35000005)
    cases = [(poses, (float32(-2), p)) for p in (position, position + float32(1e-6))]
    assert play_engine_frame(cases)[1]["hits_landed"] == [1, 0]


@pytest.mark.parametrize("attacker_seat", [0, 1])
@pytest.mark.parametrize("box_name", ["hitbox", "threat_box"])
@pytest.mark.parametrize("attack", ["N_ATTACK", "B_ATTACK", "N_SPECIAL", "B_SPECIAL"])
def test_attack_matches_reference_at_boundary_of_every_hurtbox(attack, box_name, attacker_seat):
    move_id, sign = getattr(ActionID, attack), SIGNS[attacker_seat]
    (first_frame, _), _ = getattr(MOVES[move_id].attack, box_name)
    attacker_pose = Pose(move_id, max(first_frame, 1), False)
    # The attacker at a wall, the victim at a wall, and positions in each binade between them.
    anchors = [(0, -4.37), (0, -4.62), (1, 4.37), (1, 4.62), (0, -2.0), (1, 2.0)]
    anchors += [(0, x) for x in np.random.default_rng(0).uniform(-4.2, -0.1, 6)]
    cases = []
    for victim_pose, (fixed_role, fixed) in itertools.product(list_victim_poses(), anchors):
        poses = (attacker_pose, victim_pose)[::sign]

        def get_positions(value, fixed_role=fixed_role, fixed=fixed):
            pair = (float32(fixed), value) if fixed_role == 0 else (value, float32(fixed))
            return [position * sign for position in pair][::sign]

        def touches(value, poses=poses, get_positions=get_positions):
            attacker, victim = play_reference_frame(poses, get_positions(value))[::sign]
            return attacker.touches(box_name, victim)

        near, far = (float32(fixed + gap * SIGNS[fixed_role]) for gap in (1, 5.5))
        # Boxes at different heights never touch.
        values = [near, far]
        if touches(near):
            values += list_adjacent_floats(find_boundary(touches, near, far), 2)
            assert set(map(touches, values[2:])) == {True, False}
        cases += [(poses, get_positions(value)) for value in values]
    assert len(cases) > 300
    assert_engine_matches_reference(cases)


def test_pushes_and_walls_match_reference_at_their_boundaries():
    move_ids = ActionID.FORWARD, ActionID.DASH_BACKWARD, ActionID.DASH_FORWARD, ActionID.B_SPECIAL
    poses = [Pose(move_id, 2, is_stunned) for move_id in move_ids for is_stunned in (True, False)]
    rng, cases = np.random.default_rng(0), []
    for pair in itertools.product(poses, repeat=2):
        p1_width, p2_width = (MOVES[pose.move_id].pushbox_width for pose in pair)
        p1_limit, p2_limit = p1_width / 2 - 5, 5 - p2_width / 2
        centers = [(p1_limit, p1_limit + p1_width), (p2_limit - p1_width, p2_limit)]
        centers += [(x, x + p1_width) for x in rng.uniform(-4, 2.5, 2)]
        for p1, p2 in centers:
            neighbors = list_adjacent_floats(p1, 1), list_adjacent_floats(p2, 1)
            cases += [(pair, positions) for positions in itertools.product(*neighbors)]
            offsets = rng.uniform(-0.2, 0.2, (5, 2))
            cases += [
                (pair, tuple(positions)) for positions in float32(offsets + np.array([p1, p2]))
            ]
    assert_engine_matches_reference(cases)
