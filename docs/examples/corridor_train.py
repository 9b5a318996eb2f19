"""Train a team in the corridor, load it, and play one episode."""

from corridor import Corridor

from ding_marl import evaluate, load_actor, serial_pipeline

config = dict(env=dict(team_reward="mean"), policy=dict(type="happo"))
policy = serial_pipeline(config, env_fn=Corridor, max_env_step=20_000)

actor = load_actor(policy.run_dir)
env = Corridor()
observations, infos = env.reset(seed=1)
actor.reset()
while env.agents:
    observations, rewards, terminations, truncations, infos = env.step(actor.act(observations, infos))

result = evaluate(actor, Corridor, episodes=20)
print(result.mean_return, result.metrics)
