"""The connected simulators, and the credit, snapshots and evaluations that each is sent."""
