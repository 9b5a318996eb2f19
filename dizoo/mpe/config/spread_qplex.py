"""QPLEX on simple_spread."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="spread_qplex",
    plan=False,
    max_env_step=800_000,
    env=dict(
        env_id="mpe/simple_spread",
        collector_env_num=128,
        evaluator_env_num=256,
        n_evaluator_episode=256,
        time_limit_is_terminal=True,
    ),
    policy=dict(
        model=dict(use_lstm=False, hidden_size_list=[128, 128], agent_id=False),
        least_lambda=0.25,  # at 0, the values of about one seed in four explode
        collect=dict(n_sample=3200, unroll_len=5),
        learn=dict(
            update_per_collect=16,
            batch_size=96,
            learning_rate=3e-3,
            discount_factor=0.7,
            td_lambda=0.0,
            anneal=True,
        ),
        other=dict(eps=dict(end=0.2, decay=150_000)),
    ),
)
create_config = EasyDict(policy=dict(type="qplex"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
