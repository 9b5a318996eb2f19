"""MADDPG on MaMuJoCo's HalfCheetah, with the sizes and rates of HARL's tuned MADDPG."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="halfcheetah_2x3_maddpg",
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
        nstep=20,
        model=dict(
            hidden_size_list=[256, 256],
            critic_encoder_hidden_size_list=[],
            critic_head_hidden_size=256,
            critic_head_layer_num=2,
        ),
        collect=dict(n_sample=500, noise_sigma=0.1),
        learn=dict(
            learning_starts=10_000,
            update_per_collect=50,
            batch_size=1000,
            learning_rate=5e-4,
            critic_learning_rate=1e-3,
            target_update_theta=0.005,
        ),
        other=dict(replay_buffer=dict(replay_buffer_size=1_000_000)),
    ),
)
create_config = EasyDict(policy=dict(type="maddpg"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
