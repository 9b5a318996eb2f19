"""PPO with curiosity on MiniGrid's DoorKey-8x8. Needs the extra `envs`."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="doorkey_ippo_rnd",
    plan=False,
    max_env_step=300_000,
    env=dict(
        env_id="minigrid:MiniGrid-DoorKey-8x8-v0",
        collector_env_num=32,
        evaluator_env_num=16,
        n_evaluator_episode=16,
    ),
    policy=dict(
        model=dict(use_lstm=False, encoder_hidden_size_list=[64]),
        collect=dict(n_sample=2048, gae_lambda=0.95),
        learn=dict(epoch_per_collect=3, entropy_weight=0.02),
        eval=dict(every_steps=100_000),
    ),
    # Episodes are long and end at the goal, so a larger bonus would pay more than the goal.
    reward_model=dict(weight=0.001),
)
create_config = EasyDict(policy=dict(type="ippo"), reward_model=dict(type="rnd"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
