"""Values that the Tee arena's tests share."""

from footsiesgym.tee_arena.layout import KEEP_WEAPON, STAND, Action

NOOP = Action(direction=STAND, jump=0, hook=0, fire=0, weapon=KEEP_WEAPON, aim=0)
