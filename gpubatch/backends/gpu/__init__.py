"""What CUDA and OpenCL share: the kernels, the C generator, launches, buffers and timing."""
