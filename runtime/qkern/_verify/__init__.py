"""`qkern verify`: every kernel and operator against the reference, byte for byte."""
