"""The text of the `get_status` tool, and its conversion to a Q-table state key.

Clients parse the lines that contain "Position:", "Health:" and "units away", so no other line may
contain those strings.
"""

import math
import re
from typing import Any

from footsiesgym.tee_arena.layout import NINJA, PISTOL, WEAPON_NAMES
from footsiesgym.tee_arena.state import KILLS, MAX_POINTS

PLAYER_SEAT = 0  # the seat that the tools control
CELL_SIZE, HEALTH_BIN_SIZE, CLOSE_RANGE, MID_RANGE = 100, 3, 100, 200


def format_status(episode: Any, half_width: float) -> str:
    """Format an EPISODE record. Positions are relative to the map's top left corner."""
    tees = episode["tees"][: episode["num_tees"]]
    player, lines = tees[PLAYER_SEAT], [f"Tick: {episode['tick']}"]
    lines += _format_player(player, half_width) if player["is_alive"] else ["STATUS: DEAD"]
    lines += [f"Kills: {player['events'][KILLS]}", "Enemies:"]
    lines += [_format_enemy(tee, player, half_width) for tee in tees[PLAYER_SEAT + 1 :]]
    if dead := sorted(tees[~tees["is_alive"]], key=lambda tee: tee["death_tick"]):
        lines += ["Recent kills:", *map(_format_kill, dead)]
    return "\n".join(lines)


def make_state_key(status: str) -> str:
    """Discretize a status text into a Q-table state key."""
    tokens = []
    if position := re.search(r"Position: \((-?\d+), (-?\d+)\)", status):
        tokens.append(f"pos_{int(position[1]) // CELL_SIZE}_{int(position[2]) // CELL_SIZE}")
    if health := re.search(r"Health: (\d+)/", status):
        tokens.append(f"hp_{int(health[1]) // HEALTH_BIN_SIZE}")
    for distance in map(int, re.findall(r"(\d+) units away", status)):
        label = "close" if distance < CLOSE_RANGE else "mid" if distance < MID_RANGE else "far"
        tokens.append(f"enemy_{label}")
    return str(tuple(sorted(tokens or ["default"])))


def _format_player(tee: Any, half_width: float) -> list[str]:
    weapon = tee["weapon"]
    ammo = tee["ammo"][weapon] if PISTOL <= weapon < NINJA else "unlimited"
    target = _format_position(tee["target_x"], tee["target_y"], half_width)
    return [
        f"Position: {_format_position(tee['x'], tee['y'], half_width)} | "
        f"Velocity: ({tee['vx']:z.1f}, {tee['vy']:z.1f})",
        f"Health: {tee['health']}/{MAX_POINTS} | Armor: {tee['armor']}/{MAX_POINTS}",
        f"Weapon: {WEAPON_NAMES[weapon]} | Ammo: {ammo}",
        f"Aim: {target if tee['has_target'] else 'the nearest enemy'}",
    ]


def _format_enemy(tee: Any, player: Any, half_width: float) -> str:
    if not tee["is_alive"]:
        return f"  - Player {tee['seat']}: DEAD"
    x, y = float(tee["x"]), float(tee["y"])
    distance = math.hypot(x - player["x"], y - player["y"])
    return (
        f"  - Player {tee['seat']}: pos{_format_position(x, y, half_width)}, {tee['health']}HP, "
        f"{WEAPON_NAMES[tee['weapon']]}, {distance:.0f} units away"
    )


def _format_kill(tee: Any) -> str:
    victim = "themselves" if tee["attacker"] == tee["seat"] else f"player {tee['seat']}"
    tick, weapon = tee["death_tick"], WEAPON_NAMES[tee["attack_weapon"]]
    return f"  - tick {tick}: player {tee['attacker']} killed {victim} with the {weapon}"


def _format_position(x: float, y: float, half_width: float) -> str:
    return f"({x + half_width:.0f}, {y:.0f})"
