"""The directory of the recordings of the original Footsies."""

import os
from pathlib import Path

RECORDINGS = Path(
    os.environ.get("FOOTSIES_RECORDINGS", Path(__file__).parents[1] / "data/recordings")
)
