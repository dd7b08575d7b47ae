"""Devices, memory, process settings and groups of learners."""
