"""The gRPC services. They translate messages, and leave the rules to the fleet and the trainer."""
