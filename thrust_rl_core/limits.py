"""The bounds on what we accept. Sizes are checked before anything is allocated."""

from thrust_rl_core.errors import UsageError

MIB = 1 << 20

MAX_MESSAGE_BYTES = 128 * MIB
MAX_FRAGMENT_BYTES = 256 * MIB  # decompressed
FULL_FRAGMENT_BYTES = 32 * MIB  # a simulator sends what it holds at this size
MAX_SNAPSHOT_BYTES = 1024 * MIB
SNAPSHOT_PIECE_BYTES = MIB
MAX_WATCHERS = 256
MAX_WAITING_CONTROLS = 256
MAX_COPIES = 4096
MAX_AGENTS = 4096
MAX_POLICIES = 256
MAX_INFO_KEYS = 64
MAX_LEAVES = 1024
MAX_AXES = 8
MAX_FEATURES = 1 << 23  # of one observation, after one-hot encoding
MAX_ACTION_OUTPUTS = 1 << 16
MAX_VALUE_BINS = 1024
MAX_MEMORY_STEPS = 1024
MAX_MEMORY_SIZE = 4096
MAX_LEARNING_RATE = 100.0


def check_learning_rate(rate: float) -> float:
    if not 0 < rate <= MAX_LEARNING_RATE:
        raise UsageError(
            f"the learning rate cannot be {rate:g}",
            f"Give one above 0 and at most {MAX_LEARNING_RATE:g}, such as 3e-4, or use pause to stop "
            "learning.",
        )
    return rate


EVALUATION_COPY = MAX_COPIES  # the copy that the steps of an evaluation are said to be of
