"""PyTorch's OpInfo samples, run through pumice.compile and compared with eager PyTorch."""
