"""What a compiled kernel expects, and how its arguments are laid out. No device needed."""
