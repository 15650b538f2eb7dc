"""Tables, files, splits and packing."""
