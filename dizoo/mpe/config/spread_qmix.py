"""QMIX on simple_spread."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="spread_qmix",
    plan=False,
    max_env_step=2_200_000,
    env=dict(
        env_id="mpe/simple_spread",
        collector_env_num=128,
        evaluator_env_num=256,
        n_evaluator_episode=256,
        time_limit_is_terminal=True,
    ),
    policy=dict(
        model=dict(use_lstm=False, hidden_size_list=[128, 128]),
        # With no memory to train, many short chunks teach more than a few whole episodes.
        collect=dict(n_sample=3200, unroll_len=5),
        learn=dict(
            update_per_collect=16,
            batch_size=128,
            learning_rate=3e-3,
            discount_factor=0.8,
            td_lambda=0.0,
            anneal=True,
        ),
        other=dict(eps=dict(end=0.1, decay=400_000)),
    ),
)
create_config = EasyDict(policy=dict(type="qmix"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
