"""HASAC on simple_spread with continuous actions."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="spread_continuous_hasac",
    plan=False,
    max_env_step=1_800_000,
    env=dict(
        env_id="mpe/simple_spread",
        kwargs=dict(continuous_actions=True),
        collector_env_num=256,
        evaluator_env_num=256,
        n_evaluator_episode=256,
        time_limit_is_terminal=True,
    ),
    policy=dict(
        nstep=3,
        # One critic, for speed.
        model=dict(critic_encoder_hidden_size_list=[128], critic_head_hidden_size=128, twin_critic=False),
        collect=dict(n_sample=1280),
        learn=dict(
            learning_starts=5000,
            update_per_collect=4,
            batch_size=512,
            learning_rate=3e-3,
            critic_learning_rate=5e-3,
            discount_factor=0.85,
            target_update_theta=0.1,
            alpha=0.05,
            target_entropy=0.0,
            anneal=True,
        ),
        other=dict(replay_buffer=dict(replay_buffer_size=30_000)),
    ),
)
create_config = EasyDict(policy=dict(type="hasac"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
