"""The learner: a gRPC server that trains. Torch is imported only by its training thread."""
