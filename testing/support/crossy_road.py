"""Configs that the Crossy Road tests share."""


def make_uniform_config(row_type):
    """Return the config keys of a world in which every generated row has `row_type`."""
    sections = [{"stretches": [{"rows": {row_type: 1}}]}]
    return {"generator": "custom", "generators": {"custom": sections}}
