"""Answers from rows: findings, tables, plots and comparisons. Nothing here imports torch.

rows -> cases (the backends of one shape) -> a Document -> terminal, Markdown or HTML
"""
