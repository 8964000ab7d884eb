"""From a graph to the steps of a program. Internal.

    simplify/      specialises the graph for its feeds, and brings it to one canonical form
    precision      casts matmuls to bfloat16, if that is asked for
    patterns/      chooses algorithms: matmul, convolution, attention, recurrent cells
    autodiff       appends the backward pass; `autograd` stands in for ops without a rule
    rematerialize  computes activations again there, instead of keeping them
    gradients      makes a function of those two: a training step, or the backward pass of a body
    decompose      takes softmax, norms and losses apart into element-wise ops and reductions
    grouping       joins those into loops and epilogues, for which `fusion` writes the formulas
    lowering/      settles layouts, and gives kernel launches on buffers
    memory         gives each buffer its offset in the arena

Every device runs the first two. `passes` runs the others for the CPU's kernels.
"""
