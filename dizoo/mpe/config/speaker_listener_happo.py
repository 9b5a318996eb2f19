"""HAPPO on simple_speaker_listener."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="speaker_listener_happo",
    plan=False,
    max_env_step=1_200_000,
    env=dict(
        env_id="mpe/simple_speaker_listener",
        collector_env_num=128,
        evaluator_env_num=256,
        n_evaluator_episode=256,
        time_limit_is_terminal=True,
    ),
    policy=dict(
        model=dict(use_lstm=False),
        collect=dict(n_sample=3200, gae_lambda=0.7),
        learn=dict(
            epoch_per_collect=1,
            batch_size=400,
            learning_rate=3e-3,
            discount_factor=0.85,
            entropy_weight=0.05,
            anneal=True,
        ),
    ),
)
create_config = EasyDict(policy=dict(type="happo"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
