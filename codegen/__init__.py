"""The kernel generator. Its Python names are internal; the `qkern` command is its interface."""
