"""The graph's operators. Each turns tensors of known shape into views, or into steps.

Pickles name them and their attributes, so neither may change its meaning.
"""

from . import (
    alignment,
    code_products,
    codes,
    dynamic,
    float_layers,
    floats,
    heads,
    indexing,
    interpolation,
    layers,
    movement,
    normalization,
    numbers,
    offset_products,
    padding,
    pools,
    products,
    reductions,
    resize,
    rotary,
    scores,
    subscripts,
)

OPERATORS = {
    name: operator
    for module in (
        alignment,
        code_products,
        codes,
        dynamic,
        float_layers,
        floats,
        heads,
        indexing,
        interpolation,
        layers,
        movement,
        normalization,
        numbers,
        offset_products,
        padding,
        pools,
        products,
        reductions,
        resize,
        rotary,
        scores,
        subscripts,
    )
    for name, operator in module.OPERATORS.items()
}
