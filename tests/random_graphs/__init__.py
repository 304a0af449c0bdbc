"""Seeded random PyTorch programs, which Pumice must run as eager PyTorch does."""
