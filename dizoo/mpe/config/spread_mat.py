"""MAT on simple_spread."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="spread_mat",
    plan=False,
    max_env_step=3_000_000,
    env=dict(
        env_id="mpe/simple_spread",
        collector_env_num=256,
        evaluator_env_num=256,
        n_evaluator_episode=256,
        time_limit_is_terminal=True,
    ),
    policy=dict(
        model=dict(use_lstm=False, agent_id=False, n_embd=32),
        collect=dict(n_sample=6400, gae_lambda=0.5),
        learn=dict(
            epoch_per_collect=1,
            batch_size=800,
            learning_rate=5e-3,
            discount_factor=0.8,
            entropy_weight=0.05,
            anneal=True,
        ),
    ),
)
create_config = EasyDict(policy=dict(type="mat"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
