"""From a `Source` to a `Binary`."""
