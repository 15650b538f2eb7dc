"""`mc-dropout`: one Gaussian model, whose samples under dropout stand in for an ensemble."""

from jaxuq.methods.scoring.gaussian import ENSEMBLE

MC_DROPOUT = ENSEMBLE._replace(single=True, samples_dropout=True)
