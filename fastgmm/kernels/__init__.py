"""All jitted code. Kernels take plain arrays and know nothing of the layers above."""
