"""The MAPPO speed workload. Its settings are fixed, so that it compares with other libraries."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="speed_mappo",
    plan=False,
    max_env_step=1_000_000,
    env=dict(env_id="mpe/simple_spread", collector_env_num=128),
    policy=dict(
        model=dict(use_lstm=False, encoder_hidden_size_list=[64, 64]),
        collect=dict(n_sample=3200),
        learn=dict(epoch_per_collect=4, batch_size=3200),
        eval=dict(every_steps=0),
    ),
)
create_config = EasyDict(policy=dict(type="mappo"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
