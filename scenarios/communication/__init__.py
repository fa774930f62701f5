"""What the scenarios that span ranks, and their backends, have in common."""
