"""HAPPO with curiosity on the two-agent door. reward_model=null gives the control."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="switch_door_happo_icm",
    plan=False,
    max_env_step=400_000,
    env=dict(env_id="sparse/switch_door", collector_env_num=64, n_evaluator_episode=1),
    policy=dict(
        model=dict(use_lstm=False),
        collect=dict(n_sample=2560),
        learn=dict(batch_size=640, epoch_per_collect=2, discount_factor=0.95),
    ),
    reward_model=dict(scope="team"),
)
create_config = EasyDict(policy=dict(type="happo"), reward_model=dict(type="icm"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
