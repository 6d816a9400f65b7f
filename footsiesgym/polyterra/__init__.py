"""Polyterra: a turn-based strategy game in the style of The Battle of Polytopia."""

from footsiesgym.polyterra.aec import PolyterraEnv, env

__all__ = ["PolyterraEnv", "env"]
