"""MAPPO on level-based foraging, where all food takes both players."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="lbf_8x8_coop_mappo",
    plan=False,
    max_env_step=5_000_000,
    env=dict(
        env_id="lbf/Foraging-8x8-2p-2f-coop-v3",
        collector_env_num=256,
        evaluator_env_num=1024,
        n_evaluator_episode=1024,
    ),
    policy=dict(
        model=dict(use_lstm=False, encoder_hidden_size_list=[128, 128]),
        collect=dict(n_sample=6400, gae_lambda=0.8),
        # With a short discount, one episode in a hundred ends with a player stuck behind the other.
        learn=dict(
            epoch_per_collect=1,
            batch_size=800,
            learning_rate=3e-3,
            discount_factor=0.98,
            entropy_weight=0.1,
            anneal=True,
        ),
    ),
)
create_config = EasyDict(policy=dict(type="mappo"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
