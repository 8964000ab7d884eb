"""Float32 kernels for the CPU, written in Python and compiled by LLVM on first use.

    writing them    language/, compiling, machine
    launching them  buffer, assembly; walking, pool and openmp run the launches
    fused loops     scalar and formula say what to compute; loops picks rows, columns or a transpose
    matmuls         tiles, matmul, transposed, epilogue
    convolutions    convolution, winograd/, depthwise, strips/, sparse
    the others      attention/, recurrence, pooling, resampling, moments, gather, integers, update

Images are [batch, channel, height, width] tensors whose channels lie last in memory.
"""
