"""The network thread: the gRPC services, the connected simulators and the status."""
