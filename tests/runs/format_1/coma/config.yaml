exp_name: simple_spread_coma
seed: 0
max_env_step: 64
max_train_iter: null
threads: 1
import_names: []
init_from: null
env:
  type: null
  env_id: mpe/simple_spread
  kwargs:
    N: 2
    max_cycles: 6
  eval_kwargs: {}
  collector_env_num: 2
  evaluator_env_num: 8
  n_evaluator_episode: 2
  stop_value: null
  team_reward: sum
  time_limit: null
  time_limit_is_terminal: false
  global_state: env
  action_bins: null
  image_size: 96
  info_metrics: {}
  team: null
  others: random
env_manager:
  type: base
collector:
  type: local
  worker_num: 2
  address: null
  overlap: false
  max_restarts: 2
  placement_timeout: 15.0
policy:
  type: coma
  cuda: false
  fused: true
  obs_norm: true
  share_params: true
  model:
    type: coma
    use_lstm: true
    lstm_type: gru
    res_link: true
    activation: relu
    norm_type: null
    agent_id: true
    agent_num: null
    agent_obs_shape: null
    obs_shape: null
    global_obs_shape: null
    action_shape: null
    action_space: null
    actor_hidden_size_list:
    - 4
    critic_hidden_size_list:
    - 4
  learn:
    discount_factor: 0.99
    value_norm: true
    anneal: false
    anneal_steps: null
    batch_size: 8
    entropy_weight: 0.03
    adv_norm: false
    grad_clip_value: 0.5
    target_update_theta: 0.05
    target_update_steps: 24
    learning_rate: 0.0003
    critic_learning_rate: 0.003
    update_per_collect: null
    critic_update_ratio: 4
    td_lambda: 0.8
  collect:
    n_sample: 16
    n_episode: null
    unroll_len: 16
  eval:
    every_steps: 32
reward_model: null
stages: []
checkpoint:
  every_seconds: 120.0
log:
  every_steps: 1
  quiet: true
