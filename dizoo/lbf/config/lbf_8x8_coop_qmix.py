"""QMIX on level-based foraging, where all food takes both players."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="lbf_8x8_coop_qmix",
    plan=False,
    max_env_step=1_996_800,
    env=dict(
        env_id="lbf/Foraging-8x8-2p-2f-coop-v3",
        collector_env_num=128,
        evaluator_env_num=512,
        n_evaluator_episode=512,
    ),
    policy=dict(
        model=dict(use_lstm=False, hidden_size_list=[128, 128]),
        mixer=dict(mixing_embed_dim=16, hypernet_embed=32),
        collect=dict(n_sample=3200, unroll_len=10),
        # Long traces over fresh data get the team past 0.5, where it lifts one food and stops.
        learn=dict(
            update_per_collect=16,
            batch_size=64,
            learning_rate=2e-3,
            discount_factor=0.9,
            td_lambda=0.8,
            anneal=True,
        ),
        other=dict(
            eps=dict(type="piecewise", points=[[0, 1], [150_000, 0.15], [800_000, 0.15], [1_400_000, 0.02]]),
            replay_buffer=dict(replay_buffer_size=50_000),
        ),
    ),
)
create_config = EasyDict(policy=dict(type="qmix"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
