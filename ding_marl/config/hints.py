"""What to say about a key that does not exist."""

import difflib
from collections.abc import Sequence

# What other libraries and papers call our keys, where the spelling would never lead there.
_ALSO_CALLED = {
    "learning_rate": "lr",
    "critic_learning_rate": "critic_lr lr_critic",
    "discount_factor": "gamma",
    "max_env_step": "steps timesteps total_steps total_timesteps num_env_steps t_max",
    "collector_env_num": "num_envs n_envs n_rollout_threads",
    "epoch_per_collect": "n_epochs num_epochs ppo_epoch update_per_collect",
    "entropy_weight": "ent_coef entropy_coef entropy_coeff",
    "grad_clip_value": "max_grad_norm grad_norm_clip",
    "target_update_theta": "tau",
    "every_steps": "eval_freq eval_interval",
    "gae_lambda": "td_lambda",
    "td_lambda": "gae_lambda",
    "start": "epsilon epsilon_start",
    "cuda": "gpu",
}
_SAME_WORD = 0.82  # of difflib's ratio: a slip of the hand, or a plural


def key_hint(key: str, real: Sequence[str]) -> str:
    """A sentence that names the key of `real` that was probably meant, or else those beside `key`."""
    section, _, last = key.lower().rpartition(".")
    scores = {name: _likeness(last, name.rpartition(".")[2]) for name in real}
    if last == "type":  # every part has one, so only its section can tell which
        scores = {
            name: score * (name.count(".") == key.count(".") and _ratio(key, name) > 0.9)
            for name, score in scores.items()
        }
    # The last part counts most, since keys get put in the wrong section.
    if near := [name for name in real if scores[name]]:
        nearest = max(near, key=lambda name: 2 * scores[name] + _ratio(key.lower(), name))
        return f"The nearest real one is '{nearest}'."
    while section and not any(name.startswith(f"{section}.") for name in real):
        section = section.rpartition(".")[0]
    prefix = f"{section}." if section else ""
    beside = dict.fromkeys(name[len(prefix) :].partition(".")[0] for name in real if name.startswith(prefix))
    where = f"The nearest section, '{section}'," if section else "The top level"
    return f"{where} has: {', '.join(beside) or 'no keys'}."


def _likeness(typed: str, name: str) -> float:
    """0 unless one is a misspelling of the other, a part of it, or another name for it."""
    if typed in _ALSO_CALLED.get(name, "").split():
        return 0.95
    words, ratio = name.split("_"), _ratio(typed, name)
    found = [any(_ratio(word, each) >= _SAME_WORD for each in words) for word in typed.split("_")]
    return ratio if ratio >= _SAME_WORD or (all(found) and len(typed) > 2) or sum(found) >= 2 else 0.0


def _ratio(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first, second).ratio()
