"""What the generator refuses."""


class GeneratorError(ValueError):
    """A request or a recipe that cannot become a kernel."""


class OutOfRegistersError(GeneratorError):
    """More values are live at once than the register file holds."""
