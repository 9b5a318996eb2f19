exp_name: simple_spread_qmix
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
policy:
  type: qmix
  cuda: false
  fused: true
  obs_norm: true
  share_params: true
  model:
    type: q_agent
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
    hidden_size_list:
    - 4
  learn:
    discount_factor: 0.99
    value_norm: true
    anneal: false
    anneal_steps: null
    learning_rate: 0.001
    optimizer: adam
    update_per_collect: 2
    batch_size: 4
    learning_starts: 0
    td_lambda: 0.3
    double_q: true
    target_update_theta: 0.05
    target_update_steps: null
    grad_clip_value: 10.0
    reward_norm: false
  collect:
    n_sample: 16
    n_episode: null
    unroll_len: 4
  eval:
    every_steps: 32
  last_action: false
  other:
    exploration:
      type: eps_greedy
    eps:
      type: linear
      start: 1.0
      end: 0.05
      decay: 40000
      warmup: 0
      points: []
    replay_buffer:
      type: prioritized
      replay_buffer_size: 40
      burn_in: 1
      alpha: 0.6
      beta: 0.4
      anneal_step: 100000
  mixer:
    type: qmix
    mixing_embed_dim: 2
    hypernet_embed: 2
reward_model:
  type: icm
  scope: agent
  weight: 0.01
  weight_end: 0.0
  decay: null
  normalize: true
  obs_norm: true
  learning_rate: 0.001
  batch_size: 256
  feature_dim: 2
  feature_hidden_size_list: []
  feature_activation: relu
  eta: 1.0
  beta: 0.2
  detach_features: false
  inverse_hidden_size_list: []
  inverse_activation: relu
  forward_hidden_size_list: []
  forward_activation: relu
checkpoint:
  every_seconds: 120.0
log:
  every_steps: 16
  quiet: true
