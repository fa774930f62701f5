"""Starts torchrun, hands it the plan's cases, and starts it again after a fault."""
