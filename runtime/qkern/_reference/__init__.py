"""The arithmetic contract in plain NumPy. It imports nothing from the rest of qkern."""
