"""What `qkern compile` needs of a model: its steps as C, its kernels, and results to check."""
