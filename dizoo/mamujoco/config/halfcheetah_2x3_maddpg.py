"""MADDPG on MaMuJoCo's HalfCheetah, with networks and batches small enough for one CPU core."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="halfcheetah_2x3_maddpg",
    plan=False,
    max_env_step=1_000_000,
    env=dict(
        env_id="dizoo.mamujoco.envs.robots:make",
        kwargs=dict(scenario="HalfCheetah", agent_conf="2x3"),
        team_reward="mean",
        collector_env_num=10,
        n_evaluator_episode=2,
    ),
    policy=dict(
        share_params=False,
        nstep=5,
        model=dict(
            hidden_size_list=[128, 128],
            critic_encoder_hidden_size_list=[],
            critic_head_hidden_size=128,
            critic_head_layer_num=2,
        ),
        collect=dict(n_sample=200, noise_sigma=0.2),
        learn=dict(
            learning_starts=10_000,
            update_per_collect=40,
            critic_learning_rate=1e-3,
            target_update_theta=0.01,
        ),
        eval=dict(every_steps=20_000),
        other=dict(replay_buffer=dict(replay_buffer_size=1_000_000)),
    ),
)
create_config = EasyDict(policy=dict(type="maddpg"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
