"""HAPPO on simple_spread, trained for longer."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="spread_happo_long",
    plan=False,
    max_env_step=10_000_000,
    env=dict(
        env_id="mpe/simple_spread",
        collector_env_num=256,
        evaluator_env_num=256,
        n_evaluator_episode=256,
        time_limit_is_terminal=True,
    ),
    policy=dict(
        model=dict(use_lstm=False, encoder_hidden_size_list=[128, 128]),
        # Steps are nearly free, so each is used once.
        collect=dict(n_sample=6400, gae_lambda=0.5),
        # With less entropy each agent keeps to one landmark, and the team stalls near -32.
        learn=dict(
            epoch_per_collect=1,
            batch_size=800,
            learning_rate=4e-3,
            discount_factor=0.75,
            entropy_weight=0.15,
            anneal=True,
        ),
    ),
)
create_config = EasyDict(policy=dict(type="happo"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
