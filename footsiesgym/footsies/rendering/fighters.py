"""Draws one fighter and its collision boxes."""

import math
from typing import NamedTuple, Self

import numpy as np
from PIL.ImageDraw import ImageDraw

from footsiesgym.footsies import observations as features
from footsiesgym.footsies import tables
from footsiesgym.footsies.game.constants import ActionID
from footsiesgym.footsies.moves import MOVES, Box, get_active_boxes
from footsiesgym.footsies.rendering import layout
from footsiesgym.footsies.rendering.poses import Point, get_pose
from footsiesgym.footsies.state import FULL_GUARD

ARM_LENGTH, LEG_LENGTH = 0.62, 0.68  # in stage units. A limb bends if its ends are closer.
LIMB_RADIUS, BODY_RADIUS, FIST_RADIUS, HEAD_RADIUS = 5, 9, 7, 13  # pixels
MIN_HEIGHT = LIMB_RADIUS / layout.PIXELS_PER_UNIT
SHAKE_UNIT = 0.012
# The height of the shield that shows a blocked hit.
SHIELD_HEIGHTS = {ActionID.GUARD_STAND: 0.95, ActionID.GUARD_CROUCH: 0.4, ActionID.GUARD_M: 0.8}
STRIKING_PARTS = {
    ActionID.N_ATTACK: "lead_foot",
    ActionID.B_ATTACK: "lead_foot",
    ActionID.N_SPECIAL: "rear_hand",
    ActionID.B_SPECIAL: "lead_hand",
}


class Fighter(NamedTuple):
    """The state of a fighter that rendering needs."""

    seat: int
    position: float
    move: int  # an ActionID
    frame: int
    guard: int
    shake: float
    charge: float  # of its special, from 0 to 1

    @classmethod
    def from_observation(cls, observation: np.ndarray, seat: int) -> Self:
        """Decode the `observation` [feature] of `seat`, the only data left after a round ends."""
        public = observation[features.OWN :]
        move_index = public[features.MOVE : features.MOVE + tables.NUM_MOVES].argmax()
        return cls(
            seat=seat,
            position=float(public[features.POSITION]) * features.POSITION_SCALE,
            move=int(tables.MOVE_IDS[move_index]),
            frame=round(public[features.FRAME] * features.FRAME_SCALE),
            guard=int(public[features.GUARD : features.GUARD + FULL_GUARD + 1].argmax()),
            shake=float(public[features.SHAKE]),
            charge=float(observation[features.CHARGE]),
        )

    def to_pixel(self, point: Point) -> tuple[int, int]:
        """Return the pixel of `point`, which is relative to the fighter and its facing."""
        return layout.to_pixel(self.position + (-point[0] if self.seat else point[0]), point[1])


def draw_fighter(draw: ImageDraw, fighter: Fighter) -> None:
    """Draw the stick figure and its effects."""
    fighter = fighter._replace(position=fighter.position + fighter.shake * SHAKE_UNIT)
    pose, (near, far) = get_pose(fighter.move, fighter.frame), layout.SEAT_COLORS[fighter.seat]
    fist_color = layout.STRIKE if fighter.charge >= 1 else layout.BLACK

    def draw_stroke(points: list[Point], radius: int, color: int) -> None:
        pixels = [fighter.to_pixel((x, max(y, MIN_HEIGHT))) for x, y in points]
        draw.line(pixels, color, 2 * radius + 1)
        for joint in pixels:
            draw.circle(joint, radius, color)

    def draw_limbs(hand: Point, foot: Point, color: int) -> None:
        knee = _compute_joint(pose.hip, foot, LEG_LENGTH)
        elbow = _compute_joint(hand, pose.chest, ARM_LENGTH)
        draw_stroke([pose.hip, knee, foot], LIMB_RADIUS, color)
        draw_stroke([pose.chest, elbow, hand], LIMB_RADIUS, color)
        draw_stroke([hand], FIST_RADIUS, fist_color)

    _draw_effects(draw, fighter)
    draw_limbs(pose.rear_hand, pose.rear_foot, far)
    draw_stroke([pose.hip, pose.chest], BODY_RADIUS, near)
    draw_stroke([pose.head], HEAD_RADIUS, near)
    eye = pose.head[0] + 0.08, pose.head[1] + 0.03
    draw_stroke([eye], 3, layout.BLACK if fighter.move == ActionID.DEAD else layout.WHITE)
    draw_limbs(pose.lead_hand, pose.lead_foot, near)


def draw_boxes(draw: ImageDraw, fighter: Fighter) -> None:
    """Outline the active threat box, hurtboxes and hitbox."""
    move = MOVES[fighter.move]
    layers = [(move.hurtboxes, layout.HURTBOX)]
    if attack := move.attack:
        layers = [
            ((attack.threat_box,), layout.THREAT_BOX),
            *layers,
            ((attack.hitbox,), layout.HITBOX),
        ]
    for timed_boxes, color in layers:
        for box in get_active_boxes(timed_boxes, fighter.frame):
            draw.rectangle(_get_bounds(fighter, box), outline=color, width=2)


def _draw_effects(draw: ImageDraw, fighter: Fighter) -> None:
    """Draw the effect of an active hitbox, a block, damage or a guard break."""
    move, frame = fighter.move, fighter.frame
    pose, attack = get_pose(move, frame), MOVES[move].attack
    if attack and get_active_boxes([attack.hitbox], frame):
        is_lethal = attack.hit_move == ActionID.DEAD
        tip = fighter.to_pixel(getattr(pose, STRIKING_PARTS[move]))
        _draw_star(draw, tip, 26 if is_lethal else 17, layout.STRIKE)
    elif move in SHIELD_HEIGHTS and frame < 9:
        facing = 180 * fighter.seat
        bounds = _get_bounds(fighter, Box(0.2, SHIELD_HEIGHTS[move] - 0.45, 0.9, 0.9))
        draw.arc(bounds, facing - 60, facing + 60, layout.SHIELD, 5)
    elif move in (ActionID.DAMAGE, ActionID.DEAD) and frame < 6:
        _draw_star(draw, fighter.to_pixel(pose.chest), 30, layout.DAMAGE)
    elif move == ActionID.GUARD_BREAK:
        for angle in (frame / 4 + index * math.tau / 3 for index in range(3)):
            x = pose.head[0] + 0.3 * math.cos(angle)
            y = pose.head[1] + 0.34 + 0.06 * math.sin(angle)
            _draw_star(draw, fighter.to_pixel((x, y)), 8, layout.DAMAGE)


def _compute_joint(start: Point, end: Point, length: float) -> Point:
    """Return the knee of a leg from `start` to `end`. For an elbow, swap the two."""
    dx, dy = end[0] - start[0], end[1] - start[1]
    span = math.hypot(dx, dy) or 1
    bend = math.sqrt(max(length**2 - span**2, 0)) / 2 / span
    return start[0] + dx / 2 - dy * bend, start[1] + dy / 2 + dx * bend


def _draw_star(draw: ImageDraw, center: tuple[int, int], radius: int, color: int) -> None:
    radii = enumerate([radius, radius / 2] * 7)
    vertices = ((corner * math.tau / 14, distance) for corner, distance in radii)
    draw.polygon(
        [(center[0] + r * math.sin(a), center[1] - r * math.cos(a)) for a, r in vertices], color
    )


def _get_bounds(fighter: Fighter, box: Box) -> tuple[int, int, int, int]:
    back, top = fighter.to_pixel((box.x - box.width / 2, box.y + box.height))
    front, bottom = fighter.to_pixel((box.x + box.width / 2, box.y))
    return min(back, front), top, max(back, front), bottom
