"""Records, protocols and random streams that every other layer shares."""
