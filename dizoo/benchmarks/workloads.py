"""The fixed settings at which training speed is measured: simple_spread, float32, no evaluation."""

from typing import Any

_COMMON = dict(max_env_step=10**9, log=dict(quiet=True), checkpoint=dict(every_seconds=1e9))
_NO_EVALUATION = dict(every_steps=0)

WORKLOADS: dict[str, dict[str, Any]] = {
    # One update of 32 episodes for every 8 collected; Linear 64, GRU 64; mixer 32 with hypernetworks of 64.
    "qmix": dict(
        _COMMON,
        env=dict(env_id="mpe/simple_spread", collector_env_num=8, n_evaluator_episode=1),
        policy=dict(
            type="qmix",
            model=dict(hidden_size_list=[64], res_link=False),
            collect=dict(n_sample=200),
            learn=dict(update_per_collect=1, batch_size=32, td_lambda=0.0),
            eval=_NO_EVALUATION,
        ),
    ),
    # 128 copies for 25 steps; 4 epochs of one minibatch; a shared 64x64 actor and one 64x64 critic.
    "mappo": dict(
        _COMMON,
        env=dict(env_id="mpe/simple_spread", collector_env_num=128, n_evaluator_episode=1),
        policy=dict(
            type="mappo",
            model=dict(use_lstm=False, encoder_hidden_size_list=[64, 64]),
            collect=dict(n_sample=3200),
            learn=dict(epoch_per_collect=4, batch_size=3200),
            eval=_NO_EVALUATION,
        ),
    ),
}
WORKLOADS["happo"] = dict(
    WORKLOADS["mappo"],
    policy=dict(
        WORKLOADS["mappo"]["policy"],
        type="happo",
        model=dict(res_link=False),
        collect=dict(n_sample=3200, unroll_len=25),
    ),
)
