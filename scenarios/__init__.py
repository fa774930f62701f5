"""What is measured: scenarios, their backends, and our own kernels."""
