"""MAPPO on simple_spread."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="spread_mappo",
    max_env_step=3_000_000,
    env=dict(
        env_id="mpe/simple_spread",
        collector_env_num=128,
        evaluator_env_num=128,
        n_evaluator_episode=256,
        time_limit_is_terminal=True,
    ),
    policy=dict(
        model=dict(use_lstm=False, encoder_hidden_size_list=[128, 128]),
        collect=dict(n_sample=3200),
        learn=dict(
            learning_rate=2e-3, batch_size=800, discount_factor=0.85, entropy_weight=0.03, anneal=True
        ),
    ),
)
create_config = EasyDict(policy=dict(type="mappo"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
