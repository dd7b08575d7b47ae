"""The storage of experience, and the samplers that make batches of it."""
