"""PPO with curiosity on FrozenLake 12x12 with a limit of 22 steps."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="lake_ippo_icm",
    plan=False,
    max_env_step=400_000,
    env=dict(env_id="dizoo.sparse.envs.lake:make", n_evaluator_episode=1, stop_value=1.0),
    policy=dict(model=dict(use_lstm=False), eval=dict(every_steps=4096)),
)
create_config = EasyDict(policy=dict(type="ippo"), reward_model=dict(type="icm"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
