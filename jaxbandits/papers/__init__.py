"""The papers' figures and the leaderboard, which `jaxbandits figures` draws."""
