"""Whether a plan computes what its reference does, and touches nothing else."""
