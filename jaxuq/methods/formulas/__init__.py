"""Formulas, their slopes and their uncertain inputs. It loads no JAX, and so starts quickly."""
