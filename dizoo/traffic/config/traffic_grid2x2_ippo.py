"""IPPO on sumo-rl's grid of four junctions, which share one network. It needs the `traffic` extra."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="traffic_grid2x2_ippo",
    plan=False,
    max_env_step=6000,
    env=dict(
        env_id="traffic/grid2x2",
        collector_env_num=2,
        evaluator_env_num=1,
        n_evaluator_episode=2,
        info_metrics=dict(
            system_total_waiting_time="mean", system_total_stopped="mean", system_mean_speed="mean"
        ),
    ),
    env_manager=dict(process_per_copy=True),  # libsumo holds one simulation in a process
    policy=dict(
        share_params=True,
        model=dict(use_lstm=False),
        collect=dict(n_sample=200, gae_lambda=0.8),
        # A green light empties its queue within a few steps, so the horizon can be short.
        learn=dict(epoch_per_collect=8, batch_size=100, learning_rate=2e-3, discount_factor=0.9, anneal=True),
        eval=dict(every_steps=1000),
    ),
)
create_config = EasyDict(policy=dict(type="ippo"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
