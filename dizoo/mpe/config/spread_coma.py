"""COMA on simple_spread."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="spread_coma",
    plan=False,
    max_env_step=5_500_000,
    env=dict(
        env_id="mpe/simple_spread",
        collector_env_num=128,
        evaluator_env_num=256,
        n_evaluator_episode=256,
        time_limit_is_terminal=True,
    ),
    policy=dict(
        # Separate actors can learn different roles.
        share_params=False,
        # Without the local network, the critic's fit of the state drowns what one action changes.
        model=dict(use_lstm=False, critic_hidden_size_list=[128, 64], critic_local_hidden_size_list=[64, 64]),
        collect=dict(n_sample=3200),
        learn=dict(
            batch_size=400,
            learning_rate=2e-3,
            critic_learning_rate=5e-3,
            critic_update_ratio=1,
            discount_factor=0.8,
            td_lambda=0.3,
            # The critic learns only about actions that are still tried.
            entropy_weight=0.04,
            anneal=True,
        ),
    ),
)
create_config = EasyDict(policy=dict(type="coma"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
