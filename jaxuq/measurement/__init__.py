"""Numeric tables: `Regressor`, `Classifier`, calibration curves and uncertain inputs."""
