"""The device benchmark."""
