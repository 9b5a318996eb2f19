"""QMIX on simple_spread."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="spread_qmix",
    max_env_step=2_400_000,
    env=dict(
        env_id="mpe/simple_spread",
        evaluator_env_num=128,
        n_evaluator_episode=256,
        time_limit_is_terminal=True,
    ),
    policy=dict(
        model=dict(use_lstm=False, hidden_size_list=[128, 128]),
        collect=dict(n_sample=400),
        learn=dict(
            learning_rate=2e-3,
            batch_size=16,
            update_per_collect=4,
            discount_factor=0.85,
            td_lambda=0.0,
            target_update_theta=0.02,
            anneal=True,
        ),
        other=dict(eps=dict(decay=300_000)),
    ),
)
create_config = EasyDict(policy=dict(type="qmix"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
