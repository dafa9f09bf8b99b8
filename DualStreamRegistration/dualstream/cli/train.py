"""``dualstream train``: trains a network on your own scans."""

import argparse
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from ..atomic_write import write_atomically
from ..errors import InputError
from ..tensor_ops.device import select_device
from ..training.config import NETWORK_OPTIONS, Budget
from ..training.dataset import ExamplePair, TrainingSet, load_training_set, make_example, save_training_set
from ..training.networks import train_named_network
from . import DONE


def run(arguments: argparse.Namespace) -> int:
    if arguments.network == "prepare":
        if arguments.out.exists():
            raise InputError("already exists; name a new file", path=arguments.out)
        save_training_set(_read_training_set(arguments), arguments.out)
        print(f"Wrote {arguments.out}")
        return DONE
    budget = Budget(arguments.minutes, arguments.steps, arguments.batch_size)
    options = {n: value for n in chain(*NETWORK_OPTIONS.values()) if (value := getattr(arguments, n)) is not None}
    for name, value in options.items():
        if name not in NETWORK_OPTIONS[arguments.network] or (isinstance(value, int) and value < (name != "seed")):
            raise InputError(f"'train {arguments.network}' cannot take the value {value}", parameter=name)
    if arguments.network == "registration":
        options["method"] = arguments.method
    device = select_device(arguments.device)
    print(f"Device: {device.torch.type} ({device.reason})")
    training_set = _read_training_set(arguments)
    path = train_named_network(
        arguments.network, training_set, device.torch, options, budget, arguments.out, _write_preview
    )
    print(f"Wrote {path}")
    return DONE


def _read_training_set(arguments: argparse.Namespace) -> TrainingSet:
    is_pair_list = arguments.data.suffix.lower() == ".csv"
    if arguments.data.is_file() or is_pair_list:
        for name in ("mr", "styles", "elsewhere", "pairs"):
            if getattr(arguments, name):
                raise InputError("applies only when DATA is a directory; give it to 'train prepare'", parameter=name)
        if not is_pair_list:
            return load_training_set(arguments.data)
    # Deferred, since a prepared set needs no image readers.
    from ..io.training_data import list_training_files, read_pair_list

    if is_pair_list:
        files, pairs = read_pair_list(arguments.data, [])
    else:
        files = list_training_files(arguments.data, arguments.mr or "*", arguments.elsewhere, arguments.styles or ["*"])
        files, pairs = read_pair_list(arguments.pairs, files) if arguments.pairs else (files, [])
    examples = [make_example(*file.read(), file.is_abdomen, file.style) for file in files]
    return TrainingSet(examples, [ExamplePair(*pair) for pair in pairs])


def _write_preview(pixels: np.ndarray, path: Path) -> None:
    """Previews are omitted without pillow, which a machine that only trains may lack."""
    with suppress(ImportError), write_atomically(path) as partial_path:
        from PIL import Image

        Image.fromarray(pixels).save(partial_path)
