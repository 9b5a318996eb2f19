"""`ding-marl resume`."""

from ding_marl.cli.shared import MaxEnvStep, Run, outcome, results_only, typed_value


def command(run: Run, max_env_step: MaxEnvStep = None) -> None:
    """Continue a run from its latest checkpoint, to its own budget or a larger one."""
    with results_only() as results:
        from ding_marl.training.serial import resume

        print(outcome(resume(run, typed_value(max_env_step)).run_dir), file=results)
