"""How long we keep trying."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Patience:
    """Counts are of failures in a row: any new byte starts them again."""

    pauses: tuple[float, ...] = (0.2, 0.5, 1, 2, 4)
    """Seconds before each retry."""
    silence: float = 20
    """Seconds without a byte, after which a connection is given up."""
    retries_when_silent: int = 2
    retries_when_unreachable: int = 2
    """For a server that has never answered, so that the next source is tried soon."""
    longest_retry_after: float = 60
