"""Parsers of config files and overrides."""
