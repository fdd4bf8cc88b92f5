"""What all kernels are built from: compiler options, threads, vectors, random numbers and small algebra.

Kernels that do one layer's work lie in that layer, in a folder that is also named `kernels`.
"""
