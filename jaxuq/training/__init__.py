"""Training an ensemble of any module: state, step, loop, placement and checkpoints."""
