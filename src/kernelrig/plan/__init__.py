"""Plans: what to launch, as plain data over symbolic sizes; and how one is run."""
