"""What the learner and the simulator share. Nothing here imports torch."""

__version__ = "0.2.0"

PROTOCOL_VERSION = 1
DEFAULT_POLICY = "default"
DEFAULT_ADDRESS = "127.0.0.1:50051"
