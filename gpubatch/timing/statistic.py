"""A running summary of timings, in constant memory."""

from dataclasses import dataclass


@dataclass
class Statistic:
    """Seconds taken, and bytes moved, over `count` occasions. While empty, all of it is 0."""

    count: int = 0
    total: float = 0.0
    min: float = 0.0
    max: float = 0.0
    bytes: int = 0

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else 0.0

    @property
    def bandwidth(self) -> float:
        """Total bytes over total seconds, so that a small, fast copy cannot inflate it."""
        return self.bytes / self.total if self.total else 0.0

    def add(self, seconds: float, nbytes: int = 0) -> None:
        self.merge(Statistic(1, seconds, seconds, seconds, nbytes))

    def merge(self, other: "Statistic") -> None:
        if other.count:
            self.min = min(self.min, other.min) if self.count else other.min
            self.max = max(self.max, other.max)
            self.count += other.count
            self.total += other.total
            self.bytes += other.bytes

    def as_dict(self) -> dict[str, float]:
        return {**vars(self), "mean": self.mean, "bandwidth": self.bandwidth}
