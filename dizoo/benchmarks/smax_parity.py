"""Compares the compiled SMAX with JaxMARL's: step for step, in how battles start and end, and in speed.

python -m dizoo.benchmarks.smax_parity [CASE ...]
python -m dizoo.benchmarks.smax_parity --record tests/envs/smax_battles

Needs `pip install jaxmarl==0.2.0`. Exits with 1 if a comparison fails.
"""

import argparse
import functools
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Runner
from dizoo.smax import reference, replay
from dizoo.smax.envs import battle, combat
from dizoo.smax.envs.maps import MAPS, Rules, armies

OTHER_RULES = dict(see_enemy_actions=False, walls_cause_death=False, attack_mode="random", max_steps=24)
CASES: dict[str, tuple[str, dict[str, Any]]] = {name: (name, {}) for name in MAPS}
CASES["other_rules"] = ("3m", OTHER_RULES)
USUAL = ["3m", "2s3z", "3s5z", "5m_vs_6m", "3s_vs_5z", "6h_vs_8z", "other_rules"]
STYLES = ("focus", "focus", "random", "reckless", "flee")
# The tests' battles: a style and a seed for each.
RECORDED = {
    "2s3z": [("focus", 0), ("focus", 1), ("random", 2), ("reckless", 3)],
    "5m_vs_6m": [("focus", 0), ("flee", 1)],
    "3s_vs_5z": [("focus", 0), ("flee", 1)],
    "other_rules": [("focus", 0), ("focus", 1), ("reckless", 2), ("flee", 3)],
}
TOLERANCE = 1e-3  # JaxMARL computes in float32, on a map 32 wide
_COPIES = 128


def choose(style: str, obs: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Actions [A] for one battle. `focus` shoots the weakest in reach, and `reckless` ignores the masks."""
    allies = len(mask)
    if style == "flee":
        return np.arange(allies) % 4
    if style != "focus":
        return (rng.random(mask.shape) + (style == "random") * mask).argmax(1)
    others = obs[:, : -combat.OWN_FEATURES].reshape(allies, -1, combat.OTHER_FEATURES)
    health, east, north = others[:, allies - 1 :, :3].transpose(2, 0, 1)  # of the enemies, each [A, E]
    nearest = np.arange(allies), np.where(health > 0, np.hypot(east, north), np.inf).argmin(1)
    approach = np.stack([north[nearest], east[nearest], -north[nearest], -east[nearest]]).argmax(0)
    in_reach = mask[:, combat.ATTACK :]
    attack = combat.ATTACK + np.where(in_reach, health, np.inf).argmin(1)
    return np.where(in_reach.any(1), attack, np.where(health.any(1), approach, combat.STOP))


@functools.cache
def _draws_behind(allies: int, count: int) -> Callable[[Any], Any]:
    """From the key of a step, the random numbers that JaxMARL will use, laid out as ours are."""
    import jax

    split, uniforms = jax.random.split, jax.vmap(jax.random.uniform)

    def tick(key: Any, _: None) -> tuple[Any, Any]:
        following, key = split(key)
        return following, uniforms(split(key, count))

    def draws(key: Any) -> Any:
        world, enemy = split(split(key)[1])
        chase, aim = jax.vmap(split, out_axes=1)(split(enemy, count - allies))
        choices = 1 - jax.numpy.stack([uniforms(chase), uniforms(aim)])  # `choice` counts from the top
        reloads = jax.lax.scan(tick, world, length=combat.TICKS)[1]
        return jax.numpy.concatenate([reloads, jax.numpy.pad(choices, ((0, 0), (allies, 0)))])

    return jax.jit(draws)


def _field(env: reference.ReferenceBattle) -> dict[str, np.ndarray]:
    """JaxMARL's state as a row of ours."""
    state, rally = env.jax_state.state, np.asarray(env.jax_state.enemy_policy_state.default_target)
    (east, north), attack = np.asarray(state.prev_movement_actions).T, np.asarray(state.prev_attack_actions)
    move = np.stack([north, east, -north, -east, np.full_like(east, 0.5)]).argmax(0)
    return {
        "position": np.asarray(state.unit_positions),
        "health": np.asarray(state.unit_health),
        "cooldown": np.asarray(state.unit_weapon_cooldowns),
        "order": np.where(np.asarray(state.unit_alive), np.where(attack > 0, attack, move), combat.STOP),
        "rally": np.pad(rally, ((len(env.possible_agents), 0), (0, 0))),
        "steps": np.asarray(state.step),
        "seed": np.array(0),
    }


def record(case: str, battles: list[tuple[str, int]]) -> dict[str, np.ndarray]:
    map_name, kwargs = CASES[case]
    env, (units, allies) = reference.make(map_name, **kwargs), armies(map_name)
    names, rows = env.possible_agents, []
    blind = np.zeros(env.observation_space(names[0]).shape, np.float32)
    helpless = np.arange(env.action_space(names[0]).n) == combat.STOP

    def keep(actions: Any, draws: Any, obs: dict, rewards: dict, ended: dict, cut: dict, infos: dict) -> None:
        shown = {
            "obs": [obs.get(a, blind) for a in names],
            "mask": [infos[a]["action_mask"] > 0 if a in infos else helpless for a in names],
            "state": env.state(),
            "reward": sum(rewards.values(), 0.0),
            "terminated": [ended.get(a, False) for a in names],
            "truncated": [cut.get(a, False) for a in names],
            "won": any(info["battle_won"] for info in infos.values()),
        }
        given = {"actions": actions, "draws": draws}
        rows.append(_field(env) | {name: np.asarray(value) for name, value in (shown | given).items()})

    for style, seed in battles:
        rng, (obs, infos) = np.random.default_rng(seed), env.reset(seed)
        keep([0] * allies, np.zeros((combat.DRAWS, len(units)), np.float32), obs, {}, {}, {}, infos)
        while env.agents:
            actions = choose(style, rows[-1]["obs"], rows[-1]["mask"], rng)
            draws = _draws_behind(allies, len(units))(env.key)
            keep(actions, draws, *env.step(dict(zip(names, actions.tolist()))))
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def starts(case: str, count: int) -> np.ndarray:
    env, positions = reference.make(CASES[case][0], **CASES[case][1]), []
    for seed in range(count):
        env.reset(seed)
        positions.append(np.asarray(env.jax_state.state.unit_positions))
    return np.stack(positions)


def focus_returns(case: str, count: int) -> np.ndarray:
    """What `focus` earns in the compiled task."""
    env, rng = battle.make(CASES[case][0], count, **CASES[case][1]), np.random.default_rng(0)
    runner, active, observed = Runner(env, EnvOptions()), np.ones(count, bool), env.observed
    runner.reset(np.arange(count), np.arange(count))
    while active.any():
        actions = np.zeros((count, env.allies, 1), np.int64)
        for b in np.flatnonzero(active):
            actions[b, :, 0] = choose("focus", observed.obs[0][0][b], np.asarray(observed.mask[0])[b], rng)
        runner.step([actions], active)
        active &= ~env.outcome.done
    return runner.finished(np.arange(count)).returns


def compare(case: str, count: int) -> bool:
    map_name, rules = CASES[case][0], Rules(**CASES[case][1])
    battles = [(STYLES[seed % len(STYLES)], seed) for seed in range(count)]
    recording = record(case, battles)
    errors = np.max(list(replay.step_errors(map_name, rules, recording).values()), 0)
    agree = errors < TOLERANCE
    whole = replay.battle_errors(map_name, rules, recording) < 10 * TOLERANCE
    start_p = replay.start_p_value(map_name, starts(case, 1000))
    print(
        f"{case}: {', '.join(f'{n:,} {name}' for name, n in replay.events(map_name, recording).items())}\n"
        f"  steps that differ: {(~agree).sum()}; largest other error: {errors[agree].max(initial=0):.1e}\n"
        f"  battles that agree from start to end, uncorrected: {whole.sum()} of {count}\n"
        f"  starting positions: p = {start_p:.2f}",
        flush=True,
    )
    # Rounding can tip a choice between two equally near targets, or a unit across the edge of a range.
    return bool(agree.mean() >= 0.998 and start_p > 0.001)


def compare_returns() -> bool:
    """With each side's own random numbers. It takes hundreds of battles to tell, so they are short ones."""
    recording = record("3m", [("focus", seed) for seed in range(1000, 1400)])
    theirs = np.add.reduceat(recording["reward"], np.flatnonzero(recording["steps"] == 0))
    ours = focus_returns("3m", 2000)
    p = stats.ttest_ind(theirs, ours, equal_var=False).pvalue
    print(f"3m, a scripted team's return: {ours.mean():.3f}, JaxMARL {theirs.mean():.3f}; p = {p:.2f}")
    return bool(p > 0.001)


def race(map_name: str, steps: int = 200) -> bool:
    """Steps in a CPU second, with observations, masks, the state and resets, and random actions."""
    import jax

    theirs, ours = reference.make(map_name).simulator.env, battle.make(map_name, _COPIES)
    actions = np.random.default_rng(0).integers(theirs.num_ally_actions, size=(steps, _COPIES, ours.allies))
    keys = jax.random.split(jax.random.PRNGKey(0), (steps, _COPIES))

    def their_step(carry: Any, given: Any) -> tuple[Any, Any]:
        keys, actions = given
        obs, state, reward, done, _ = jax.vmap(theirs.step)(
            keys, carry[1], dict(zip(theirs.agents, actions.T))
        )
        return (obs, state, jax.vmap(theirs.get_avail_actions)(state)), (reward, done)

    @jax.jit
    def their_run(keys: Any, actions: Any) -> Any:
        obs, state = jax.vmap(theirs.reset)(keys[0])
        return jax.lax.scan(
            their_step, (obs, state, jax.vmap(theirs.get_avail_actions)(state)), (keys, actions)
        )

    runner, everyone = Runner(ours, EnvOptions()), np.ones(_COPIES, bool)

    def our_run() -> None:
        runner.reset(np.arange(_COPIES), np.arange(_COPIES))
        for t, chosen in enumerate(actions, 1):
            runner.step([chosen[..., None]], everyone)
            if len(done := np.flatnonzero(ours.outcome.done)):
                runner.reset(done, t * _COPIES + done)

    def speed(run: Callable[[], Any]) -> float:
        seconds = []
        for _ in range(3):  # the first compiles
            began = time.process_time()
            run()
            seconds.append(time.process_time() - began)
        return steps * _COPIES / min(seconds)

    fast, slow = speed(our_run), speed(lambda: jax.block_until_ready(their_run(keys, actions)))
    print(f"{map_name}, {_COPIES} envs: {fast:,.0f} steps a CPU second, JaxMARL {slow:,.0f}", flush=True)
    return fast >= slow


def save(folder: Path) -> None:
    for case, battles in RECORDED.items():
        recording: dict[str, Any] = record(case, battles)
        # Random numbers do not compress, so those of units that never attacked are left out.
        idle = (recording["order"] < combat.ATTACK) & (recording["health"] > 0)
        dead = np.roll(recording["health"], 1, 0) == 0
        recording["draws"][:, : combat.TICKS] *= ~(idle | dead)[:, None]
        np.savez_compressed(folder / f"{case}.npz", **recording)
        print(f"{case}: {replay.events(CASES[case][0], recording)}")
    np.save(folder / "2s3z_starts.npy", starts("2s3z", 500))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=USUAL, help=f"any of {', '.join(CASES)}")
    parser.add_argument("--battles", type=int, default=100, help="for each case")
    parser.add_argument("--speed", nargs="*", default=["2s3z"], choices=MAPS, metavar="MAP")
    parser.add_argument("--record", type=Path, metavar="FOLDER", help="only write the tests' recordings")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"unknown case {', '.join(unknown)}; choose from {', '.join(CASES)}")
    if arguments.battles < len(STYLES):
        parser.error(f"--battles must be at least {len(STYLES)}")
    os.environ["JAX_PLATFORMS"] = "cpu"
    if hasattr(os, "sched_setaffinity"):  # before JAX starts its threads
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    if arguments.record:
        return save(arguments.record)
    passed = [compare(case, arguments.battles) for case in arguments.cases]
    passed += [compare_returns()] if "3m" in arguments.cases else []
    passed += map(race, arguments.speed)
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
