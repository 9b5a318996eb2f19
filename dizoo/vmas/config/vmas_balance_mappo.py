"""MAPPO on VMAS's balance, where three agents carry a package on a beam. It needs the `vmas` extra."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="vmas_balance_mappo",
    plan=False,
    max_env_step=100_000,
    env=dict(
        env_id="vmas/balance",
        team_reward="mean",  # each agent is paid the team's reward
        collector_env_num=128,  # VMAS steps many copies for little more than the cost of one
        evaluator_env_num=32,
    ),
    policy=dict(
        model=dict(use_lstm=False),
        collect=dict(n_sample=2048),
        learn=dict(
            epoch_per_collect=8, batch_size=512, learning_rate=2e-3, discount_factor=0.97, anneal=True
        ),
        eval=dict(every_steps=25_000),
    ),
)
create_config = EasyDict(policy=dict(type="mappo"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
