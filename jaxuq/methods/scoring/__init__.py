"""Methods that score written answers."""
