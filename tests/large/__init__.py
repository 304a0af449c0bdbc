"""Tensors that outgrow a binding or 32 bits, against PyTorch."""
