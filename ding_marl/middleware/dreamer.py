"""Learning from rollouts that are played in a world model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ding_marl.data import Batch, tree
from ding_marl.data.meter import Meter
from ding_marl.data.replay import ReplayOptions, samples_of
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Runner
from ding_marl.middleware.context import Context
from ding_marl.middleware.learner import on_device, update_on
from ding_marl.middleware.rollouts import Quota, Rollouts
from ding_marl.policy import OffPolicyOptions, Policy
from ding_marl.policy.acting import NetworkPlayer, to_device
from ding_marl.policy.parts.replay import make_replay
from ding_marl.world_model import WorldModel
from ding_marl.world_model.experience import Experience, neighbours
from ding_marl.world_model.imagined import ImaginedEnv

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer

_COPIES = 256
_BURN_IN = 4  # real steps that refresh a stored memory
_STEPS_FOR_AN_UPDATE = 16  # of a policy with a replay
_WITH_PLENTY = {"epoch_per_collect": 1, "batch_size": 640}  # of one without; fresh steps beat a second epoch


class _Recalling(NetworkPlayer):
    """Begins an imagined episode with the memory that the actors would now have at its real first step."""

    def __init__(self, policy: Policy, env: ImaginedEnv, rng: np.random.Generator) -> None:
        super().__init__(policy.acting, env.num_envs, policy.exploration, backend=policy.backend)
        self.rng, self._env, self._learning_device = rng, env, policy.device

    @torch.no_grad()
    def reset(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> None:
        if not self.memory.size:
            return
        known, starts = self._env.experience.known, tree.index(self._env.starts, indices)
        earlier = [neighbours(known, starts, -back) for back in range(_BURN_IN, 0, -1)]
        memory, observed = known.memory[starts], self.acting.spec.allocate(len(indices))
        for places, held in reversed(earlier):
            memory[held] = known.memory[places][held]
        for places, held in earlier:
            move = tree.index(known.steps.before, places)
            self._env.model.layout.unpack(move.seen, observed)
            given = observed.obs, move.alive & held[:, None], memory, move.action
            obs, acts, before, action = to_device(given, self._learning_device)
            after = self.acting.decide(obs, acts, before, lambda group, members, _: action[group][:, members])  # noqa: B023
            memory = after[2].cpu().numpy()
        self.memory[indices] = memory


class Dreamer:
    """The policy's statistics of observations and rewards come from real steps alone."""

    def __init__(
        self, trainer: "Trainer", model: WorldModel, experience: Experience, rng: np.random.Generator
    ) -> None:
        self._policy = policy = trainer.policy
        self._stages, self._rng = trainer.stages, rng
        self._env = env = ImaginedEnv(model, experience, _COPIES)
        runner = Runner(env, EnvOptions.parse({"team_reward": "sum"}))
        quota = Quota(_COPIES, model.options.rollout_length, _COPIES)
        self._rollouts = Rollouts(_Recalling(policy, env, rng), runner, quota)
        self._usual = self._with_plenty = options = policy.options
        if not policy.off_policy:
            changes = {key: value for key, value in _WITH_PLENTY.items() if hasattr(options.learn, key)}
            self._with_plenty = options.model_copy(update={"learn": options.learn.model_copy(update=changes)})
        self.horizon, self.share, self.steps = 0, 1.0, 0

    def trust(self, horizon: int, most_doubt: float, share: float) -> None:
        """`share` is of the full ratio. Short of all of it, real steps are learned from as configured."""
        self._env.horizon, self._env.most_doubt = horizon, most_doubt
        self.horizon, self.share = horizon, share
        self._policy.options = self._with_plenty if horizon and share == 1 else self._usual

    def learn(self, ctx: Context, meter: Meter) -> int:
        """From one rollout. Gives its steps."""
        policy, rollout = self._policy, self._rollouts.play(ctx.env_step, pace=0).rollout
        self.steps += (steps := int(rollout.steps.valid.sum()))
        for_real_steps, policy.options = policy.options, self._with_plenty
        try:
            with policy.apart():
                for batch in self._batches(rollout, steps):
                    update_on(batch, self._stages, ctx, meter)
        finally:
            policy.options = for_real_steps
        meter.add(**policy.meter.take(), length=steps / _COPIES)
        meter.add(reward=float(rollout.steps.team_reward[rollout.steps.valid].mean()))
        return steps

    def state_dict(self) -> dict[str, Any]:
        trust = {"horizon": self.horizon, "most_doubt": self._env.most_doubt, "share": self.share}
        return trust | {"steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trust(state["horizon"], state["most_doubt"], state.get("share", 1.0))
        self.steps = state["steps"]

    def _batches(self, rollout: Batch, steps: int) -> Iterator[Batch]:
        policy, options = self._policy, self._policy.options
        if not isinstance(options, OffPolicyOptions):
            yield to_device(rollout, policy.device)
            return
        # A replay of this rollout alone, so that nothing is learned from an older model.
        section = ReplayOptions(type="uniform", replay_buffer_size=2 * rollout.steps.valid.size + _COPIES)
        options = options.model_copy(
            update={"other": options.other.model_copy(update={"replay_buffer": section})}
        )
        seed = np.random.SeedSequence(self._rng.integers(2**63))
        replay = make_replay(options, policy.recurrent, rollout, policy.device, seed)
        replay.add(rollout)
        count = max(steps // _STEPS_FOR_AN_UPDATE, 1)
        for sample in samples_of(replay, count, options.learn.batch_size, policy.env_step):
            yield on_device(sample, policy.device)
