# lazy-loader reads this file at run time, and needs relative imports.
from .config.loading import load_config as load_config
from .data.arrays import from_arrays as from_arrays
from .data.preparation import open_dataset as open_dataset
from .errors import TrainingDiverged as TrainingDiverged
from .errors import TrainingInterrupted as TrainingInterrupted
from .errors import UserError as UserError
from .inference.model import load_model as load_model
from .training.hosts import join_hosts as join_hosts
from .workflows.audit import audit as audit
from .workflows.demo import demo as demo
from .workflows.embed import embed as embed
from .workflows.evaluate import evaluate as evaluate
from .workflows.export import export as export
from .workflows.label import label as label
from .workflows.lookalikes import lookalikes as lookalikes
from .workflows.predict import predict as predict
from .workflows.prepare import prepare as prepare
from .workflows.relabel import relabel as relabel
from .workflows.report import report as report
from .workflows.suggest import suggest as suggest
from .workflows.sweep import sweep as sweep
from .workflows.train import train as train
from .workflows.verify import verify as verify

__version__: str
