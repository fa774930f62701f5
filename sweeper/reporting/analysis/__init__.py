"""What rows say: winners, findings, tables and changes, with no thought of their look."""
