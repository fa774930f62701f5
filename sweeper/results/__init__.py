"""The table of results: its columns, its files and the figures derived from samples."""
