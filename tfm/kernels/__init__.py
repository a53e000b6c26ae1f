"""Fast twins of the functions in `layers`, and the choice of them for a target. Each is tested against its twin."""
