"""The graph's operators. Each turns tensors of known shape into views, or into steps.

Pickles name them and their attributes, so neither may change its meaning.
"""

from . import (
    code_products,
    codes,
    float_layers,
    indexing,
    interpolation,
    layers,
    movement,
    normalization,
    numbers,
    padding,
    pools,
    reductions,
    resize,
    scores,
)

OPERATORS = {
    name: operator
    for module in (
        code_products,
        codes,
        float_layers,
        indexing,
        interpolation,
        layers,
        movement,
        normalization,
        numbers,
        padding,
        pools,
        reductions,
        resize,
        scores,
    )
    for name, operator in module.OPERATORS.items()
}
