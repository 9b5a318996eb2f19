"""QMIX on SMAX's 2s3z."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="smax_2s3z_qmix",
    plan=False,
    max_env_step=800_000,
    env=dict(env_id="smax/2s3z", collector_env_num=128, evaluator_env_num=256, n_evaluator_episode=256),
    policy=dict(
        model=dict(use_lstm=False),
        collect=dict(n_sample=1024, unroll_len=16),
        # A win comes dozens of steps after the moves that earn it, so long traces help most.
        learn=dict(update_per_collect=4, batch_size=32, learning_rate=2e-3, td_lambda=0.9, anneal=True),
        other=dict(eps=dict(decay=100_000), replay_buffer=dict(replay_buffer_size=30_000)),
    ),
)
create_config = EasyDict(policy=dict(type="qmix"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
