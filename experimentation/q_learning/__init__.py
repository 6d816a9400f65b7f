"""Tabular Q-learning on the Tee arena's tools."""
