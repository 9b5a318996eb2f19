"""QMIX with RLlib's defaults, on the two-step game."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="two_step_qmix_rllib",
    plan=False,
    max_env_step=70_000,
    env=dict(env_id="games/two_step", collector_env_num=2, n_evaluator_episode=10),
    policy=dict(
        obs_norm=False,
        model=dict(hidden_size_list=[64], res_link=False),
        # RLlib counts fragments of 4 steps, or two episodes: one for each update, 8 in a batch, 1,000 kept.
        collect=dict(n_sample=4),
        learn=dict(
            update_per_collect=1,
            batch_size=16,
            optimizer="rmsprop",
            learning_rate=5e-4,
            target_update_steps=500,
            td_lambda=0.0,
            value_norm=False,
        ),
        other=dict(eps=dict(end=0.01, decay=40_000), replay_buffer=dict(replay_buffer_size=4_000)),
    ),
)
create_config = EasyDict(policy=dict(type="qmix"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
