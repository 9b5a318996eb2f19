"""The QMIX speed workload. Its settings are fixed, so that it compares with other libraries."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="speed_qmix",
    plan=False,
    max_env_step=200_000,
    env=dict(env_id="mpe/simple_spread", collector_env_num=8),
    policy=dict(
        model=dict(hidden_size_list=[64], res_link=False),  # Linear 64, GRU 64
        collect=dict(n_sample=200),
        learn=dict(update_per_collect=1, batch_size=32, td_lambda=0.0),
        eval=dict(every_steps=0),
    ),
)
create_config = EasyDict(policy=dict(type="qmix"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
