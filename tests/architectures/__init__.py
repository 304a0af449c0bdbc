"""Architectures of timm and transformers, built offline with random weights, and compared with eager PyTorch."""

import os

# Exporting touches CUDA where it is visible, which fails in a forked worker.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
