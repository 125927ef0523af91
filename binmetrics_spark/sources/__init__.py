"""Finding predictions, and the two readers that bring them to the kernel."""
