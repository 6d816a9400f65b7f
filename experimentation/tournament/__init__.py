"""The tournaments of `footsies evaluate`, and their reports."""
