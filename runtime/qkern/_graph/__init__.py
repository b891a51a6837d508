"""Models: a graph of nodes is lowered to steps for some shapes, and the C library runs those."""
