"""MADDPG on simple_spread with continuous actions."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="spread_continuous_maddpg",
    plan=False,
    max_env_step=3_000_000,
    env=dict(
        env_id="mpe/simple_spread",
        kwargs=dict(continuous_actions=True),
        collector_env_num=256,
        evaluator_env_num=256,
        n_evaluator_episode=256,
        time_limit_is_terminal=True,
    ),
    policy=dict(
        # Separate actors can learn different roles.
        share_params=False,
        nstep=4,
        model=dict(critic_encoder_hidden_size_list=[128], critic_head_hidden_size=128),
        collect=dict(n_sample=1280, noise_sigma=0.45),
        learn=dict(
            learning_starts=5000,
            update_per_collect=4,
            batch_size=512,
            learning_rate=1.5e-3,
            critic_learning_rate=5e-3,
            discount_factor=0.9,
            target_update_theta=0.1,
            saturation_weight=5e-4,
            anneal=True,
        ),
        other=dict(replay_buffer=dict(replay_buffer_size=30_000)),
    ),
)
create_config = EasyDict(policy=dict(type="maddpg"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
