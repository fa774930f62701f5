"""What runs inside each rank: the check, the timers, and the agreement between ranks."""
