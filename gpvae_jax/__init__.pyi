# The exports of the package. `lazy_loader` reads this file at run time, and editors read it too.
from . import (
    distributions as distributions,
    errors as errors,
    inference as inference,
    losses as losses,
    methods as methods,
    networks as networks,
    sklearn as sklearn,
    training as training,
)
from .methods.black_box import Sampler as Sampler, fit_sampler as fit_sampler
from .runs.loading import load as load
from .runs.run import Run as Run
from .statistics.estimates import Estimate as Estimate
from .workflows.compare.api import compare as compare
from .workflows.compare.results import Comparison as Comparison, Result as Result
from .workflows.predict.decoding import (
    decode as decode,
    reconstruct as reconstruct,
    sample as sample,
)
from .workflows.predict.encoding import Codes as Codes, encode as encode
from .workflows.predict.evaluation import Scores as Scores, evaluate as evaluate
from .workflows.predict.imputation import impute as impute
from .workflows.predict.reporting import report as report
from .workflows.progress import ProgressEvent as ProgressEvent
from .workflows.train.api import train as train
from .workflows.train.epoch_metrics import EpochMetrics as EpochMetrics
