"""MAPPO in the tiny warehouse, with two robots."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="rware_tiny_2ag_mappo",
    plan=False,
    max_env_step=10_000_000,
    env=dict(
        env_id="rware/rware-tiny-2ag-v2",
        collector_env_num=256,
        evaluator_env_num=64,
        n_evaluator_episode=64,
    ),
    policy=dict(
        model=dict(use_lstm=False),
        collect=dict(n_sample=16384),
        # Annealed entropy leaves a policy that does as well greedily as when it samples.
        learn=dict(
            epoch_per_collect=1, batch_size=1024, learning_rate=2e-3, entropy_weight=0.04, anneal=True
        ),
    ),
)
create_config = EasyDict(policy=dict(type="mappo"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
