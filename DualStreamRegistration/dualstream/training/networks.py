"""Selects the trainer, the weights file and the default options for each network that can be trained."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ..networks.organ_unet import OrganUNet
from ..networks.weights import read_network
from . import cyclegan, dual_stream, organ_unet
from .config import METHODS, Budget
from .dataset import TrainingSet
from .loop import Options, Trainer, train_network


def train_named_network(
    network: str,
    training_set: TrainingSet,
    device: torch.device,
    options: Options,
    budget: Budget,
    weights_directory: Path,
    write_preview: Callable[[np.ndarray, Path], None],
) -> Path:
    """Train ``anatomy``, ``translation`` or ``registration``; see `train_network` for the other arguments."""
    make_trainer: Callable[[Options], Trainer]
    defaults: Options
    name, examples = network, training_set.examples
    if network == "anatomy":
        options, defaults, initial_network = dict(options), organ_unet.DEFAULT_OPTIONS, None
        if path := options.pop("initial_weights", None):
            initial_network = read_network(OrganUNet, path)
            defaults = defaults | {"widths": initial_network.architecture["widths"], "is_fine_tuned": True}
        make_trainer = partial(organ_unet.OrganTrainer, examples, device, initial_network)
    elif network == "translation":
        make_trainer, defaults = partial(cyclegan.TranslationTrainer, examples, device), cyclegan.DEFAULT_OPTIONS
        options = options | {"style_count": 1 + max(example.style for example in examples)}
    else:
        make_trainer = partial(dual_stream.StreamTrainer, training_set, device, weights_directory)
        is_guided = METHODS[options["method"]].is_guided
        name, defaults = ("streams", dual_stream.GUIDED_OPTIONS) if is_guided else ("paper", dual_stream.PAPER_OPTIONS)
    return train_network(name, make_trainer, defaults, options, budget, weights_directory, write_preview)
