"""Ways to score written answers, one file a method. These names are what a new one needs."""

from jaxuq.methods.scoring.gaussian import fit_rescaling, rescale
from jaxuq.methods.scoring.method import MemberOutputs, Method, State, gather
from jaxuq.methods.scoring.objective import Heads, LinearHead, Objective

__all__ = [
    "Heads",
    "LinearHead",
    "MemberOutputs",
    "Method",
    "Objective",
    "State",
    "fit_rescaling",
    "gather",
    "rescale",
]
