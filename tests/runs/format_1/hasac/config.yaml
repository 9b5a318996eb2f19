exp_name: simple_spread_hasac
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
  type: hasac
  cuda: false
  fused: true
  obs_norm: true
  share_params: false
  model:
    type: maqac
    use_lstm: false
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
    critic_encoder_hidden_size_list:
    - 4
    critic_head_hidden_size: 4
    critic_head_layer_num: 1
    twin_critic: null
  learn:
    discount_factor: 0.99
    value_norm: true
    anneal: false
    anneal_steps: null
    target_update_theta: 0.05
    target_update_steps: null
    update_per_collect: 3
    batch_size: 4
    learning_starts: 0
    learning_rate: 0.001
    critic_learning_rate: 0.003
    actor_update_freq: 1
    grad_clip_value: 10.0
    alpha: 0.2
    auto_alpha: true
    learning_rate_alpha: 0.01
    target_entropy: null
    target_entropy_ratio: 0.4
  collect:
    n_sample: 16
    n_episode: null
    unroll_len: 16
  eval:
    every_steps: 32
  nstep: 1
  other:
    replay_buffer:
      type: uniform
      replay_buffer_size: 40
      burn_in: 8
reward_model: null
stages: []
checkpoint:
  every_seconds: 120.0
log:
  every_steps: 16
  quiet: true
