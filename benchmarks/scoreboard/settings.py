"""What the command line chose."""

import re
from pathlib import Path
from typing import NamedTuple


class Settings(NamedTuple):
    folder: Path
    only: re.Pattern[str]
    gigabytes: float
    tiny: bool
    rounds: int
    device: str
    usual: bool
    gpu_peers: bool
    xesmf: Path | None

    def wants(self, name: str) -> bool:
        return bool(self.only.search(name))
