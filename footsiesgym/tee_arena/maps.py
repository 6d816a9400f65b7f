"""The map format, a text grid of tiles, and the standard map."""

from footsiesgym.errors import InputError
from footsiesgym.utils.text_files import check_rectangle, read_grid

AIR, HOOKABLE, UNHOOKABLE, SPAWN = ".#xo"
PICKUP_LETTERS = "hasgln"  # health, armor, shotgun, grenade, laser, ninja
MAX_SIDE = 256
MAX_PICKUPS = 128
MAX_BYTES = 200_000

STANDARD_MAP = """\
################################
#..............................#
#..............................#
#..............nn..............#
#..............................#
#..............................#
#.....g.o..............o.g.....#
#...######............######...#
#..............................#
#..............................#
#..............ll..............#
#...........########...........#
#..............................#
#..............................#
#.....s..................s.....#
#...######............######...#
#..............................#
#..............................#
#..o.......h..a..a..h.......o..#
################################"""


def clean_map(setting: str, num_players: int) -> str:
    """Validate a grid, or the .txt file at the path `setting`. Return its rows joined by "/"."""
    name, rows = read_grid(setting, "map", MAX_BYTES)
    rows = [row.replace(" ", AIR) for row in rows]
    tiles = "".join(rows)
    if unknown_tiles := set(tiles) - {AIR, HOOKABLE, UNHOOKABLE, SPAWN, *PICKUP_LETTERS}:
        raise InputError(
            f"{name} has the unknown tile {min(unknown_tiles)!r}. Use {AIR} for air, "
            f"{HOOKABLE} for a wall, {UNHOOKABLE} for an unhookable one, {SPAWN} for a spawn and "
            f"{' '.join(PICKUP_LETTERS)} for pickups, or give the path of a .txt file."
        )
    if (count := tiles.count(SPAWN)) < num_players:
        raise InputError(
            f"{name} needs a spawn ({SPAWN}) for each of {num_players} players, but has {count}."
        )
    check_rectangle(name, rows, MAX_SIDE)
    for row_number, row in enumerate(rows, 1):
        border = row if row_number in (1, len(rows)) else row[0] + row[-1]
        if set(border) - {HOOKABLE, UNHOOKABLE}:
            raise InputError(f"{name} is open in row {row_number}. Enclose the map with walls.")
    if sum(map(tiles.count, PICKUP_LETTERS)) > MAX_PICKUPS:
        raise InputError(f"{name} may contain at most {MAX_PICKUPS} pickups.")
    return "/".join(rows)
