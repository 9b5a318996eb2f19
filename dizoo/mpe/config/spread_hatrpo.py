"""HATRPO on simple_spread."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="spread_hatrpo",
    plan=False,
    max_env_step=2_400_000,
    env=dict(
        env_id="mpe/simple_spread",
        collector_env_num=256,
        evaluator_env_num=256,
        n_evaluator_episode=256,
        time_limit_is_terminal=True,
    ),
    policy=dict(
        model=dict(use_lstm=False),
        collect=dict(n_sample=6400, gae_lambda=0.5),
        learn=dict(
            kl_threshold=0.05,
            # With the default damping, steps reach less than half of the limit.
            cg_damping=0.02,
            cg_batch_size=800,
            cg_iters=8,
            epoch_per_collect=1,
            batch_size=400,
            learning_rate=4e-3,
            discount_factor=0.75,
            entropy_weight=0.06,
            anneal=True,
        ),
    ),
)
create_config = EasyDict(policy=dict(type="hatrpo"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
