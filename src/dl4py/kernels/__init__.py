"""Fused float32 kernels for the CPU, written in Python and compiled by LLVM on first use.

Images are [batch, channel, height, width] tensors whose channels lie last in memory.
"""
