"""HAPPO on SMAX's 2s3z."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="smax_2s3z_happo",
    plan=False,
    max_env_step=600_000,
    env=dict(env_id="smax/2s3z", collector_env_num=128, evaluator_env_num=256, n_evaluator_episode=256),
    policy=dict(
        model=dict(use_lstm=False),
        collect=dict(n_sample=4096),
        learn=dict(epoch_per_collect=2, batch_size=1024, learning_rate=3e-3, anneal=True),
    ),
)
create_config = EasyDict(policy=dict(type="happo"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
