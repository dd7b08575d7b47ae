"""What a central critic sees. It stands apart from the spaces, so that reading a config loads no NumPy."""

from typing import NamedTuple


class CriticView(NamedTuple):
    """What a critic sees that its actor does not."""

    is_central: bool = False
    keys: tuple[str, ...] = ()  # of the observation; without any, a central critic sees the state of the game
