"""Starting and continuing a run: the list of stages, and what it needs."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ding_marl.config import Component
from ding_marl.config.files import to_yaml
from ding_marl.envs import BatchedEnv, EnvSpec
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Runner
from ding_marl.envs.source import EnvSource
from ding_marl.errors import ConfigError, import_extra, notice
from ding_marl.middleware.checkpointer import Checkpointer
from ding_marl.middleware.collector import Collector
from ding_marl.middleware.context import Context
from ding_marl.middleware.curiosity import Curiosity
from ding_marl.middleware.evaluator import EVAL_SEED_OFFSET, Evaluator
from ding_marl.middleware.learner import Learner
from ding_marl.middleware.logger import Logger
from ding_marl.middleware.pipeline import Budget, Stage, run_pipeline, stateful
from ding_marl.middleware.progress import ProgressDisplay
from ding_marl.middleware.reward_check import RewardCheck
from ding_marl.model.build import UserModel
from ding_marl.policy import Policy
from ding_marl.registry import ENV_MANAGER_REGISTRY, POLICY_REGISTRY, STAGE_REGISTRY
from ding_marl.runs.files import write_text
from ding_marl.runs.folder import PathLike, RunFolder
from ding_marl.training.banner import banner
from ding_marl.training.config import Config, ConfigSource, load_config
from ding_marl.training.environments import team_spec, team_wrapper
from ding_marl.training.loading import require_again
from ding_marl.training.process import fast_arithmetic, seeded_globals, torch_threads, training_threads
from ding_marl.training.resuming import check_same_env, config_to_continue, start_from_weights

EnvFn = Callable[..., Any]


def serial_pipeline(
    input_cfg: ConfigSource,
    seed: int | None = None,
    *,
    model: UserModel | None = None,
    env_fn: EnvFn | None = None,
    stages: Sequence[Stage] = (),
    max_env_step: int | None = None,
    max_train_iter: int | None = None,
    out_dir: PathLike | None = None,
) -> Policy:
    """Train a team, and return its policy. An argument left at None takes the config's value.

    `input_cfg` is a zoo name, a file's path, a mapping, or the pair (main_config, create_config).
    `env_fn` makes one environment from `env.kwargs`. `model` is a module, or a function of the
    environment's spec that returns one. `stages` are called with the Context after each iteration.
    """
    overrides = _given(seed=seed, max_env_step=max_env_step, max_train_iter=max_train_iter)
    config = load_config(input_cfg, overrides).with_fixed_horizons()
    folder = None if out_dir is None else RunFolder(out_dir)
    if folder is not None:
        folder.require_unused()
    config.note_odd_horizons()
    return _run(config, folder, None, model, env_fn, stages)


def resume(
    run: PathLike,
    max_env_step: int | None = None,
    model: UserModel | None = None,
    env_fn: EnvFn | None = None,
    *,
    stages: Sequence[Stage] = (),
    max_train_iter: int | None = None,
) -> Policy:
    """Continue a run from its latest checkpoint, to its own budget or to a larger one."""
    folder = RunFolder.existing(run)
    with folder.locked():
        saved = folder.load_latest()
        require_again(saved["header"], model=model, env_fn=env_fn)
        config = config_to_continue(
            folder, saved, _given(max_env_step=max_env_step, max_train_iter=max_train_iter)
        )
        return _run(config, folder, saved, model, env_fn, stages)


def check_setup(config: Config, env_fn: EnvFn | None = None, model: UserModel | None = None) -> None:
    """Raise the ConfigError that a run would for its environment, policy or model, without training."""
    if config.collector.type == "ray":
        import_extra("ray", "ray")
    with seeded_globals(config.seed), contextlib.closing(EnvSource(config.env, env_fn)) as source:
        _build_policy(config, source, model, np.random.SeedSequence(0))


def _run(
    config: Config,
    folder: RunFolder | None,
    saved: dict[str, Any] | None,
    model: UserModel | None,
    env_fn: EnvFn | None,
    extra: Sequence[Stage],
) -> Policy:
    if callable(extra) or not all(map(callable, extra := list(extra or ()))):
        raise ConfigError("`stages` is a list of callables, each of which takes the Context.")
    with contextlib.ExitStack() as stack:
        stack.enter_context(seeded_globals(config.seed))
        source = stack.enter_context(contextlib.closing(EnvSource(config.env, env_fn)))
        if saved is not None:
            check_same_env(EnvSpec(saved["header"]["spec"]), team_spec(source.spec, config.env))
        stack.enter_context(torch_threads(1))
        stack.enter_context(fast_arithmetic())
        seeds = np.random.SeedSequence(config.seed).spawn(4)
        policy_seed, collector_seed, replay_seed, curiosity_seed = seeds
        policy = _build_policy(config, source, model, policy_seed)
        config = config.changed({"threads": stack.enter_context(training_threads(config.threads, policy))})
        collector, evaluation_envs = _start_envs(config, policy, source, env_fn, collector_seed, stack)
        curiosity = [Curiosity(config.reward_model, policy, curiosity_seed)] if config.reward_model else []
        learner = Learner(policy, collector.storage, replay_seed, [each.add_bonus for each in curiosity])
        extra = [*map(_build_stage, config.stages), *extra]
        if saved is None and config.init_from is not None:
            start_from_weights(policy, config.init_from)

        # Only now, so that a refused run leaves no folder.
        folder = folder or RunFolder.numbered(str(config.exp_name))
        if saved is None:
            stack.enter_context(folder.locked())
            folder.require_unused()
        logger = stack.enter_context(contextlib.closing(Logger(folder, config.log.every_steps or 1)))
        display = stack.enter_context(contextlib.closing(ProgressDisplay(config.max_env_step)))
        stages: list[Stage] = [
            collector,
            RewardCheck(),
            learner,
            *curiosity,
            Budget(config.max_env_step, config.max_train_iter),
            Evaluator(evaluation_envs, config.env, config.policy.eval.every_steps or 0, config.seed),
            *extra,
            logger,
            *([] if config.log.quiet else [display]),
        ]
        header = _header(config, policy.spec, model, env_fn)
        facts = dict(exp_name=config.exp_name, seed=config.seed, eval_seed=EVAL_SEED_OFFSET + config.seed)
        checkpointer = Checkpointer(folder, config.checkpoint, header, facts, stateful(stages))

        ctx, policy.run_dir = Context(policy), folder.path
        if saved is None:
            checkpointer.save(ctx)
        else:
            checkpointer.restore(ctx, saved)
            saved.clear()  # it holds a second copy of the replay
            checkpointer.rewrite_best()
        write_text(folder.config, header["config"])
        logger.open()
        if not config.log.quiet:
            print(banner(config, source.title, ctx, collector.quota, learner), file=sys.stderr, flush=True)
        run_pipeline([*stages, checkpointer], ctx)
    return policy


def _build_policy(
    config: Config, source: EnvSource, model: UserModel | None, seed: np.random.SeedSequence
) -> Policy:
    policy = POLICY_REGISTRY.get(config.policy.type)(
        team_spec(source.spec, config.env), config.policy, config.env, model, seed
    )
    policy.prepare_to_learn()
    return policy


def _build_stage(options: Component) -> Stage:
    try:
        return STAGE_REGISTRY.get(options.type)(**options.arguments())
    except TypeError as error:
        raise ConfigError(
            f"stages: could not build '{options.type}': {error}. Register a class whose constructor takes "
            "the section's other keys."
        ) from error


def _start_envs(
    config: Config,
    policy: Policy,
    source: EnvSource,
    env_fn: EnvFn | None,
    seed: np.random.SeedSequence,
    stack: contextlib.ExitStack,
) -> tuple[Any, Runner]:
    """The collector, and a runner for evaluation. `stack` closes them."""
    options, manager = config.env, ENV_MANAGER_REGISTRY.get(config.env_manager.type)
    held_out = source
    if options.eval_kwargs:
        held_out = stack.enter_context(contextlib.closing(EnvSource(options, env_fn, evaluation=True)))
        held_out.spec.require_agents_of(
            source.spec, "the environment of env.eval_kwargs", "the training environment"
        )
        if held_out.spec.agents != source.spec.agents:
            raise ConfigError(
                f"With env.eval_kwargs the agents are {held_out.spec.agents}, not {source.spec.agents}. "
                "Keep the same agents."
            )
    make = functools.partial(
        _make_runner, manager, config.env_manager, options, team_wrapper(source.spec, options)
    )

    def start_here(each: EnvSource, copies: int, global_seed: int) -> Runner:
        runner = make(each, copies, global_seed % 2**32)
        stack.callback(runner.env.close)
        return runner

    collector: Any
    if config.collector.type == "ray":
        import_extra("ray", "ray")
        from ding_marl.distributed.collector import ray_collector

        make_there = functools.partial(make, source)
        collector = stack.enter_context(
            ray_collector(policy, make_there, options.collector_env_num, config.collector, seed)
        )
    else:
        collector = Collector(policy, start_here(source, options.collector_env_num, config.seed), seed)
    copies = min(options.evaluator_env_num, options.n_evaluator_episode)
    evaluation_envs = start_here(held_out, copies, EVAL_SEED_OFFSET + config.seed)
    source.close()
    held_out.close()
    return collector, evaluation_envs


def _make_runner(
    manager: Any,
    manager_options: Component,
    options: EnvOptions,
    narrow: Callable[[BatchedEnv], BatchedEnv],
    source: EnvSource,
    copies: int,
    seed: int,
) -> Runner:
    env = manager.make(source, copies, manager_options, seed)
    try:
        return Runner(narrow(env), options)
    except BaseException:
        env.close()
        raise


def _header(config: Config, spec: EnvSpec, model: UserModel | None, env_fn: EnvFn | None) -> dict[str, Any]:
    values, left_out = config.recordable()
    if left_out:
        notice(
            f"config.yaml cannot hold the objects in {', '.join(left_out)}. To resume, build them in "
            "`env_fn` or `model`."
        )
    if tuples := [key for key in config.keys_with_tuples() if key not in left_out]:
        notice(
            f"config.yaml records the tuples in {', '.join(tuples)} as lists, which resume and eval will "
            "pass. A list never equals a tuple, so convert them in the environment, or give lists."
        )
    given = {"env_fn" if key.startswith("env.") else "model" for key in left_out} | set(
        _given(model=model, env_fn=env_fn)
    )
    return {"config": to_yaml(values), "spec": spec.description, "given": sorted(given)}


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}
