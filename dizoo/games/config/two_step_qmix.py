"""QMIX on the two-step game, exploring uniformly: it learns every payoff, and earns 8."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="two_step_qmix",
    plan=False,
    max_env_step=40_000,
    env=dict(env_id="games/two_step", n_evaluator_episode=1),
    policy=dict(
        model=dict(use_lstm=False),
        learn=dict(td_lambda=0.0, batch_size=256, update_per_collect=4, learning_rate=2e-3, anneal=True),
        other=dict(eps=dict(end=1.0)),
    ),
)
create_config = EasyDict(policy=dict(type="qmix"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
