"""One module an operator: its argument struct and its loop structure, for every target."""
