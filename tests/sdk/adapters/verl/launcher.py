"""Runs verl's main program once for each command in commands.json, on one Ray cluster. It needs no route out.

The first command runs as a user's does, with the trainer in a Ray actor. To save starting an actor for each, the
others run that actor's code in this process. A word that is no override names another program.
"""

import json
import os
import runpy
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import ray


def run_here(config, task_runner_class):
    task_runner_class.__ray_actor_class__().run(config)


def launch(name, overrides, in_actor):
    import transfer_queue as tq
    from verl.trainer import main_ppo

    os.environ["RANKWISE_DIR"] = str(Path(name, "runs").resolve())
    programs = [word for word in overrides if "=" not in word]
    overrides = [word for word in overrides if "=" in word]
    sys.argv = ["main_ppo", *overrides, f"+updates={Path(name, 'updates.jsonl').resolve()}"]
    try:
        if programs:
            runpy.run_module(programs[0], run_name="__main__", alter_sys=True)
        elif in_actor:
            runpy.run_path(main_ppo.__file__, run_name="__main__")
        else:
            with patch.object(main_ppo, "run_ppo", run_here):
                main_ppo.main()
    except Exception as error:
        Path(name, "error.txt").write_text(f"{type(error).__name__}: {error}")
        sys.excepthook(*sys.exc_info())
    for partition, keys in tq.kv_list().items():
        if keys:
            tq.kv_clear(list(keys), partition)


def start_ray(tries=3):
    """Ray gives its node a fixed time to start, which a busy machine may miss."""
    try:
        ray.init(num_cpus=3, include_dashboard=False, object_store_memory=80 << 20, _node_ip_address="127.0.0.1")
    except Exception:
        if tries == 1:
            raise
        start_ray(tries - 1)


def main():
    # The cluster starts first, so its actors inherit none of the variables that the commands are given.
    variables = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("RANKWISE_")}
    start_ray()
    os.environ.update(variables)

    import transfer_queue as tq
    import verl.trainer.main_ppo  # noqa: F401
    from omegaconf import OmegaConf

    Path("imported.json").write_text(json.dumps(list(sys.modules)))
    tq.init(OmegaConf.create({"backend": {"SimpleStorage": {"num_data_storage_units": 1}}}))
    for place, (name, overrides) in enumerate(json.loads(Path("commands.json").read_text()).items()):
        Path(name).mkdir()
        with Path(name, "output.txt").open("w") as output, redirect_stdout(output), redirect_stderr(output):
            launch(name, overrides, in_actor=place == 0)


if __name__ == "__main__":
    main()
