"""Running `@op.candidate` functions where validation and timing would run a plan."""
