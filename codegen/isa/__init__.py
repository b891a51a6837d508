"""What the framework needs of an architecture. Each one's own is in its folder of engines."""
