"""IPPO on mobile-env's five users and three stations. It needs the `wireless` extra."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="wireless_small_ippo",
    plan=False,
    max_env_step=10_000,
    env=dict(
        env_id="wireless/small",
        collector_env_num=8,
        evaluator_env_num=2,
        info_metrics={"mean utility": "mean"},
    ),
    policy=dict(
        share_params=True,
        model=dict(use_lstm=False),
        collect=dict(n_sample=200, gae_lambda=0.7),
        # A link can be changed at any step, so little depends on the far future.
        learn=dict(epoch_per_collect=8, batch_size=100, learning_rate=2e-3, discount_factor=0.7, anneal=True),
    ),
)
create_config = EasyDict(policy=dict(type="ippo"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
