"""Starts torchrun, hands it the plan's races, and starts it again after a fault."""
