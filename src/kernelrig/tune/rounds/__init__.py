"""The rounds that a problem goes through: screening, finals, then probes."""
