"""IPPO on pogema's small mazes. Set `env_manager.python` to an interpreter that has pogema."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="pathfinding_8x8_ippo",
    plan=False,
    max_env_step=30_000,
    env=dict(env_id="pathfinding/8x8", collector_env_num=4, evaluator_env_num=1, image_layout="flat"),
    env_manager=dict(process_per_copy=False),  # each copy is a process of the other interpreter already
    policy=dict(
        share_params=True,
        obs_norm=False,  # the inputs are zeros and ones, and scaling would magnify the rare ones
        model=dict(use_lstm=False, agent_id=False, encoder_hidden_size_list=[128, 128]),
        collect=dict(n_sample=256, gae_lambda=0.8),
        learn=dict(epoch_per_collect=4, batch_size=128, learning_rate=2e-3, discount_factor=0.9, anneal=True),
    ),
)
create_config = EasyDict(policy=dict(type="ippo"))

if __name__ == "__main__":
    from ding_marl import serial_pipeline

    serial_pipeline((main_config, create_config))
