"""Fragments in their wire forms, and the gRPC channels that carry them."""
