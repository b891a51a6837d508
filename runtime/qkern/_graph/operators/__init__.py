"""The graph's operators. Each turns tensors of known shape into views, or into steps.

Pickles name them and their attributes, so neither may change its meaning.
"""

from . import codes, indexing, layers, movement, numbers, padding, pools, resize, scores

OPERATORS = {
    name: operator
    for module in (codes, indexing, layers, movement, numbers, padding, pools, resize, scores)
    for name, operator in module.OPERATORS.items()
}
