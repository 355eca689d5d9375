"""How long a call takes, with a cold cache unless a hot one is asked for."""
