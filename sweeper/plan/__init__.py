"""From a command line and conf/ to a validated list of points."""
