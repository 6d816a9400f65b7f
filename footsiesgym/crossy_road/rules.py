"""The contents of a row at a given time, and their effect on a player who lands there.

A set of cells is a bitmask with one bit per column, so the reachability search tests all columns
at once. `config` is a WORLD_CONFIG record, and `row` a ROW record.
"""

from typing import Any

from footsiesgym.crossy_road.rows import BUSH, LILYPAD, LOGS, RAIL, ROAD
from footsiesgym.kernels import inline_kernel

WARNING_VALUE = 0.5


@inline_kernel
def get_bushes(row: Any) -> int:
    """Return the bitmask of the cells that block movement."""
    return row.cells if row.kind == BUSH else 0


@inline_kernel
def advance_cells(config: Any, row: Any, time: int, cells: int) -> int:
    """Return where the surviving players who land on `cells` at `time` are one step later."""
    deadly = get_deadly_cells(config, row, time)
    cells &= ~deadly
    if row.kind == LOGS:
        shift = _get_rotation(config, row, time + 1) - _get_rotation(config, row, time)
        return (cells << shift if row.direction > 0 else cells >> shift) & config.all_cells
    if config.strict_collisions and row.kind >= ROAD:
        return cells & ~get_deadly_cells(config, row, time + 1)
    return cells


@inline_kernel
def get_deadly_cells(config: Any, row: Any, time: int) -> int:
    """Return the bitmask of the cells with water or a vehicle at `time`."""
    if row.kind == RAIL:
        return _get_train_cells(config, row, time)
    if row.kind == ROAD or row.kind == LOGS:
        return _get_ring_hazards(config, row, _get_rotation(config, row, time))
    return config.all_cells & ~row.cells if row.kind == LILYPAD else 0


@inline_kernel
def is_warning(config: Any, row: Any, time: int) -> bool:
    """Return whether the row is a rail that signals a train at `time`."""
    if row.kind != RAIL:
        return False
    return (time + row.phase) % row.cycle < row.warning + 2 * (config.columns // row.speed)


@inline_kernel
def get_row_features(config: Any, row: Any, time: int) -> tuple[int, int, float, float]:
    """Return the row's observation as (cells, next_cells, fraction, min_value).

    A cell's value is 1 if it is in both bitmasks, `fraction` if only in `next_cells`,
    1 - `fraction` if only in `cells`, and `min_value` if in neither.
    """
    if row.kind == ROAD or row.kind == LOGS:
        rotation, remainder = divmod(config.columns * time * abs(row.direction), row.cycle)
        fraction = (200 * remainder + row.cycle) // (2 * row.cycle) / 100
        cells = _get_ring_hazards(config, row, rotation)
        return cells, _get_ring_hazards(config, row, rotation + 1), fraction, 0.0
    solid = get_deadly_cells(config, row, time) | get_bushes(row)
    return solid, solid, 0.0, WARNING_VALUE if is_warning(config, row, time) else 0.0


@inline_kernel
def rotate_cells(config: Any, cells: int, rotation: int) -> int:
    """Rotate the bitmask `cells` to the right by `rotation` columns."""
    rotation %= config.columns
    return (cells << rotation | cells >> (config.columns - rotation)) & config.all_cells


@inline_kernel
def _get_rotation(config: Any, row: Any, time: int) -> int:
    """Return the number of columns by which a ring has rotated, rounded half up."""
    return (2 * config.columns * time + row.cycle) // (2 * row.cycle) * abs(row.direction)


@inline_kernel
def _get_ring_hazards(config: Any, row: Any, rotation: int) -> int:
    pieces = rotate_cells(config, row.cells, rotation * row.direction)
    return pieces if row.kind == ROAD else config.all_cells & ~pieces


@inline_kernel
def _get_train_cells(config: Any, row: Any, time: int) -> int:
    head = ((time + row.phase) % row.cycle - row.warning) * row.speed
    start, stop = max(head - row.length, 0), min(head, config.columns)
    if start >= stop:
        return 0
    return (1 << stop - start) - 1 << (start if row.direction > 0 else config.columns - stop)
