"""The agent names that no run can have."""

HUMAN = "human"  # the keyboard
CHAMPION = "champion"  # the run that ships in the package
