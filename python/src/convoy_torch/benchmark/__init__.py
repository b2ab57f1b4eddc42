"""Whole models, stock beside convoy: python -m convoy_torch.benchmark."""
