"""PQN on simple_spread."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="spread_pqn",
    plan=False,
    max_env_step=2_000_000,
    env=dict(
        env_id="mpe/simple_spread",
        collector_env_num=128,
        evaluator_env_num=256,
        n_evaluator_episode=256,
    ),
    policy=dict(
        model=dict(use_lstm=False, hidden_size_list=[128, 128], agent_id=False),
        collect=dict(n_sample=3200),
        learn=dict(
            epoch_per_collect=1,
            batch_size=400,
            learning_rate=3e-3,
            discount_factor=0.7,
            td_lambda=0.0,
            anneal=True,
        ),
        other=dict(eps=dict(end=0.2, decay=400_000)),
    ),
)
create_config = EasyDict(policy=dict(type="pqn"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
