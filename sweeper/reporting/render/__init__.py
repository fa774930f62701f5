"""A Document as terminal text, Markdown or HTML; plots; CSV and JSON."""
