"""This learner's place among those that torchrun has started."""

import os


def size_from_torchrun() -> int:
    """Return the number of learners. Other launchers set WORLD_SIZE too, and do not mean us."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def is_leader() -> bool:
    return size_from_torchrun() == 1 or os.environ.get("RANK") == "0"


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0)) if size_from_torchrun() > 1 else 0
