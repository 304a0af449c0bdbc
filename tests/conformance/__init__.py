"""PyTorch's OpInfo samples, run through Pumice and compared with eager PyTorch."""

import os

# Exporting touches CUDA where it is visible, which fails in a forked worker.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
