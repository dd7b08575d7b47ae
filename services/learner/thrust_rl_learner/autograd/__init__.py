"""Engines in torch, for any network, device and group. Their updates are the definition.

An update never waits for its device until it reads its figures at the end.
"""
