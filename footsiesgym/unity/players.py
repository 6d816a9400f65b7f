"""Opens bridges. The Editor's bridge is reused after discovery, so the user presses Play once."""

import contextlib
import dataclasses
from collections.abc import Sequence

from footsiesgym.unity.behaviors import Behavior
from footsiesgym.unity.bridge import Bridge
from footsiesgym.unity.settings import PlayerConfig

_editor_bridges: dict[int, Bridge] = {}  # by port


def discover_layout(config: PlayerConfig) -> tuple[Behavior, ...]:
    """Launch a player, or wait for the Editor, and return the behaviors of its scene."""
    bridge = open_bridge(config, (), 0)
    with contextlib.ExitStack() as stack:
        stack.callback(bridge.close)
        layout = bridge.discover_behaviors()
        if config.editor:
            _editor_bridges[config.editor_port] = bridge
            stack.pop_all()
    return layout


def open_bridge(config: PlayerConfig, layout: Sequence[Behavior], seed: int) -> Bridge:
    """Return a bridge to a new player or the Editor. `layout` sets the default of `no_graphics`."""
    if config.editor and config.editor_port in _editor_bridges:
        return _editor_bridges.pop(config.editor_port)
    fields = {f.name: getattr(config, f.name) for f in dataclasses.fields(PlayerConfig)}
    if config.no_graphics is None:  # cameras render nothing without graphics
        fields["no_graphics"] = not any(behavior.cameras for behavior in layout)
    return Bridge(PlayerConfig(**fields), seed)
