"""What several algorithms share: their base classes, value targets and saved weights."""
