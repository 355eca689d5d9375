"""Loading a bundle and dispatching to its variants. No compiler is needed."""
