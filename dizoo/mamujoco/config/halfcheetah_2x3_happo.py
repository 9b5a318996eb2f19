"""HAPPO on MaMuJoCo's HalfCheetah, with an agent for each leg. Both see the full state."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="halfcheetah_2x3_happo",
    plan=False,
    max_env_step=400_000,
    env=dict(
        env_id="dizoo.mamujoco.envs.robots:make",
        kwargs=dict(scenario="HalfCheetah", agent_conf="2x3"),
        team_reward="mean",
        collector_env_num=16,
        n_evaluator_episode=2,
    ),
    policy=dict(
        model=dict(use_lstm=False, encoder_hidden_size_list=[128, 128], sigma_type="happo"),
        # A stride is brief, so a short horizon learns the gait soonest.
        collect=dict(n_sample=2048, gae_lambda=0.9),
        learn=dict(
            epoch_per_collect=10,
            batch_size=512,
            learning_rate=6e-4,
            critic_learning_rate=1e-3,
            discount_factor=0.97,
            entropy_weight=0.0,
            anneal=True,
        ),
        eval=dict(every_steps=40_000),
    ),
)
create_config = EasyDict(policy=dict(type="happo"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
