"""COMA on simple_spread."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="spread_coma",
    max_env_step=1_000_000,
    env=dict(
        env_id="mpe/simple_spread",
        collector_env_num=128,
        evaluator_env_num=256,
        n_evaluator_episode=256,
        time_limit_is_terminal=True,
    ),
    policy=dict(
        model=dict(use_lstm=False, agent_id=False, critic_hidden_size_list=[128, 64]),
        collect=dict(n_sample=3200),
        learn=dict(
            batch_size=400,
            learning_rate=3e-3,
            discount_factor=0.8,
            td_lambda=0.3,
            # Advantages are about a hundredth of the return's deviation, and the bonus must be smaller.
            entropy_weight=0.005,
            anneal=True,
        ),
    ),
)
create_config = EasyDict(policy=dict(type="coma"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
