"""The program of a sweep's process: train one run, and save and stop when asked."""

import pickle
import signal
import sys
import traceback

from ding_marl.children import Parent
from ding_marl.errors import DingMarlError
from ding_marl.processes import stop_signals

GRACE_SECONDS = 60  # to end the iteration and save it


def main(parent: Parent) -> None:
    """If the run fails, the reply is its message."""
    for number in set(stop_signals()) - {signal.SIGINT}:
        signal.signal(number, signal.default_int_handler)  # between two steps, these too save the run
    try:
        sys.path[:], modules, job, path = parent.receive()
        _train(modules, job, path, parent)
        return
    except KeyboardInterrupt as error:
        message = str(error) or "Stopped by a signal."
    except DingMarlError as error:
        if error.__cause__ is not None:
            traceback.print_exception(error.__cause__)
        message = str(error)
    except Exception as error:
        traceback.print_exc()
        message = f"{type(error).__name__}: {error}"
    parent.send(message)
    sys.exit(f"\nerror: {message}")


def _train(modules: dict[str, str], job: bytes, path: str, parent: Parent) -> None:
    from ding_marl.config.sent_files import load_file_modules
    from ding_marl.registry import REGISTRIES
    from ding_marl.runs.folder import RunFolder
    from ding_marl.training.trainer import Trainer

    load_file_modules(modules)
    values, env_fn, model, parts = pickle.loads(job)
    for registry in REGISTRIES:
        for name, part in parts.get(registry.kind, {}).items():
            if name not in registry:
                registry.register(name)(part)
    if RunFolder(path).holds_a_run():
        trainer = Trainer.resume(path, values["max_env_step"], model, env_fn)
    else:
        trainer = Trainer(values, model=model, env_fn=env_fn, out_dir=path)
    with trainer:
        while trainer.step().stop_reason is None:
            if parent.asked_to_stop.is_set():
                raise KeyboardInterrupt(f"Stopped and saved at step {trainer.ctx.env_step:,}.")
