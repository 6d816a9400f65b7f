"""The parts of `footsies benchmark`. docs/speed.md gives the method and the results.

Each part is a module with a `TITLE` and a `measure(options)` that returns the rows of its table.
"""
