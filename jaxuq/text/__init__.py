"""Ensembles of a pretrained encoder, with any head, loss and targets. See docs/text.md."""

from jaxuq.text.applying import apply
from jaxuq.text.backbone import Backbone, load_backbone
from jaxuq.text.batch import Batch
from jaxuq.text.encoding import EncodedAnswers, encode
from jaxuq.text.ensemble import TextEnsemble
from jaxuq.text.fitting import fit
from jaxuq.text.member import BatchLoss, Member
from jaxuq.text.member_batches import MemberBatches
from jaxuq.text.packing import Geometry
from jaxuq.text.planning import Options
from jaxuq.text.storage import load, save

__all__ = [
    "Backbone",
    "Batch",
    "BatchLoss",
    "EncodedAnswers",
    "Geometry",
    "Member",
    "MemberBatches",
    "Options",
    "TextEnsemble",
    "apply",
    "encode",
    "fit",
    "load",
    "load_backbone",
    "save",
]
