"""Where problems come from: a generator, public data sets and users' files."""
