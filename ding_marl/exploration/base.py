"""Choosing actions in NumPy, where a few small operations cost far less than in PyTorch."""

from collections.abc import Callable

import numpy as np

from ding_marl.envs.codec import ActionCodec

Best = Callable[..., np.ndarray]
_NEARLY_1 = 1 - 2**-24  # the last float32 before it


class Exploration:
    """Chooses the best legal action. Subclasses perturb the scores that "best" is judged by."""

    def choose(
        self,
        output: np.ndarray,
        mask: np.ndarray | None,
        codec: ActionCodec,
        rng: np.random.Generator,
        env_step: int,
    ) -> np.ndarray:
        """Actions [B, n, K] for one group's `output` [B, n, O]."""
        if len(codec.branches) == codec.width == 1:  # the common case, in half the time
            scores = self.perturb(output, rng, env_step)
            return (scores if mask is None else np.where(mask, scores, -np.inf)).argmax(-1)[..., None]
        action = np.empty((*output.shape[:-1], codec.width), codec.dtype)
        end = 0
        for branch, size in enumerate(codec.branches):
            end += size
            scores = self.perturb(output[..., end - size : end], rng, env_step)
            if mask is not None:
                scores = np.where(mask[..., end - size : end], scores, -np.inf)
            action[..., branch] = scores.argmax(-1)
        if codec.continuous:
            mean, log_sigma = np.split(output[..., end:], 2, -1)
            action[..., len(codec.branches) :] = self.spread(mean, log_sigma, rng)
        return action

    def choose_by(
        self, best: Best, output: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator, env_step: int
    ) -> np.ndarray:
        """What `choose` gives for a single choice, by the kernel `best`. Only our own classes are asked."""
        return best(self.perturb(output, rng, env_step), mask)

    def perturb(self, scores: np.ndarray, rng: np.random.Generator, env_step: int) -> np.ndarray:
        """New scores [B, n, choices] for one branch. Masks are applied afterwards."""
        return scores

    def spread(self, mean: np.ndarray, log_sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return mean

    def metrics(self, env_step: int) -> dict[str, float]:
        return {}


class Sampling(Exploration):
    """Draws from the distribution that the output describes."""

    temperature = 1.0

    def perturb(self, scores: np.ndarray, rng: np.random.Generator, env_step: int) -> np.ndarray:
        # The largest of logits plus Gumbel noise is a draw from their softmax.
        return scores - self.draw_penalties(np.empty(scores.shape, np.float32), rng)

    def draw_penalties(self, out: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Fill `out` with what is taken from the scores."""
        rng.standard_exponential(None, np.float32, out=out)
        out += 1e-30
        np.log(out, out=out)
        return np.multiply(out, self.temperature, out=out)

    def spread(self, mean: np.ndarray, log_sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return mean + np.exp(log_sigma) * rng.standard_normal(mean.shape, np.float32)


class SquashedSampling(Sampling):
    """For an output whose means have been through tanh: draws from the Gaussian before it, then squashes."""

    def spread(self, mean: np.ndarray, log_sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.tanh(super().spread(np.arctanh(mean.clip(-_NEARLY_1, _NEARLY_1)), log_sigma, rng))


class GaussianNoise(Exploration):
    """Adds noise to continuous actions, within their bounds. Before `warmup` steps they are uniform."""

    def __init__(self, sigma: float, warmup: int = 0) -> None:
        self.sigma, self.warmup = sigma, warmup

    def choose(
        self,
        output: np.ndarray,
        mask: np.ndarray | None,
        codec: ActionCodec,
        rng: np.random.Generator,
        env_step: int,
    ) -> np.ndarray:
        action = super().choose(output, mask, codec, rng, env_step)
        if codec.continuous and env_step < self.warmup:
            action[..., -codec.continuous :] = rng.uniform(-1, 1, (*action.shape[:-1], codec.continuous))
        return action

    def spread(self, mean: np.ndarray, log_sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (mean + self.sigma * rng.standard_normal(mean.shape, np.float32)).clip(-1, 1)
