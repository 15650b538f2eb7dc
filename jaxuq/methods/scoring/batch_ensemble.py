"""`batch-ensemble`: `ensemble`, with members that share each kernel (Wen et al. 2020).

A member has only its head, its biases, and a factor for each input and output of a layer.
"""

from jaxuq.methods.scoring.gaussian import ENSEMBLE

BATCH_ENSEMBLE = ENSEMBLE._replace(batch_ensemble=True)
