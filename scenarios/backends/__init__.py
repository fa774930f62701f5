"""One file a library. Each imports its library only when asked to run."""
