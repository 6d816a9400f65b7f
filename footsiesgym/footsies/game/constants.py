"""The ids of actions, raw inputs and moves."""


class EnvActions:
    """The actions of a player. Directions are relative to the fighter's facing."""

    NONE = 0
    BACK = 1
    FORWARD = 2
    ATTACK = 3
    BACK_ATTACK = 4
    FORWARD_ATTACK = 5
    SPECIAL_CHARGE = 6
    FORWARD_SPECIAL_CHARGE = 7
    BACK_SPECIAL_CHARGE = 8


class ActionBits:
    """The buttons in a raw input."""

    NONE = 0
    LEFT = 1
    RIGHT = 2
    ATTACK = 4
    LEFT_ATTACK = LEFT | ATTACK
    RIGHT_ATTACK = RIGHT | ATTACK


class ActionID:
    """The id that the original game gives to each move."""

    STAND = 0
    FORWARD = 1
    BACKWARD = 2
    DASH_FORWARD = 10
    DASH_BACKWARD = 11
    N_ATTACK = 100
    B_ATTACK = 105
    N_SPECIAL = 110
    B_SPECIAL = 115
    DAMAGE = 200
    GUARD_M = 301
    GUARD_STAND = 305
    GUARD_CROUCH = 306
    GUARD_BREAK = 310
    GUARD_PROXIMITY = 350
    DEAD = 500
    WIN = 510


ACTION_NAMES = tuple(name for name in vars(EnvActions) if name.isupper())
MOVE_NAMES = {move_id: name for name, move_id in vars(ActionID).items() if name.isupper()}
