"""The learner: a gRPC server that trains. It loads torch only for the work that needs it."""
