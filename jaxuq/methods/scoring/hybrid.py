from jaxuq.methods.scoring import gaussian
from jaxuq.training.objective import Objective

HYBRID = gaussian.ENSEMBLE._replace(objective=Objective(gaussian=4.0, softmax=1.0, beta=0.5))
