"""Pretrained encoders: one protocol, one file a family, and loading."""
