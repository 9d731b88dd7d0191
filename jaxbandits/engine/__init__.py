"""The one loop that every policy and environment runs in."""
