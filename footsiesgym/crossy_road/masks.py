"""Observation masks: text grids of the cells that a player sees, farthest row first."""

from footsiesgym.errors import InputError
from footsiesgym.utils.text_files import check_rectangle, read_grid

PLAYER, OBSERVED, UNOBSERVED = "o", "x", "."
DIAMOND = "..x../.xxx./xxoxx/.xxx./..x.."
MAX_SIDE = 31
MAX_BYTES = 10_000


def normalize_mask(mask: str) -> str:
    """Validate a grid, or the path of a .txt file with one, and join its lines with `/`."""
    name, raw_lines = read_grid(mask, "mask", MAX_BYTES)
    lines = ["".join(line.split()) for line in raw_lines]
    if invalid := set("".join(lines)) - {PLAYER, OBSERVED, UNOBSERVED}:
        raise InputError(
            f"{name} holds {min(invalid)!r}. Use only {PLAYER} for the player, {OBSERVED} for an "
            f"observed cell and {UNOBSERVED} for any other, or give the path of a .txt file."
        )
    if (count := "".join(lines).count(PLAYER)) != 1:
        raise InputError(f"{name} must have exactly one {PLAYER}, for the player, not {count}.")
    check_rectangle(name, lines, MAX_SIDE)
    return "/".join(lines)


def get_mask_shape(mask: str) -> tuple[int, int]:
    """Return the (height, width) of a normalized mask."""
    lines = mask.split("/")
    return len(lines), len(lines[0])


def get_observed_cells(mask: str) -> list[tuple[int, int, int]]:
    """Return (rows ahead, columns to the right, flat index) for each observed cell.

    `mask` must be normalized. The cells are in row-major order.
    """
    cells, (_, width) = mask.replace("/", ""), get_mask_shape(mask)
    player_line, player_column = divmod(cells.index(PLAYER), width)
    return [
        (player_line - index // width, index % width - player_column, index)
        for index, cell in enumerate(cells)
        if cell != UNOBSERVED
    ]
