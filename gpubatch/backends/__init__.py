"""The devices that run kernels: each compiles, allocates, copies, launches and times."""
