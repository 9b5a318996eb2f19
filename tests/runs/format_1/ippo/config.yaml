exp_name: simple_spread_ippo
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
  type: ippo
  cuda: false
  fused: true
  obs_norm: true
  share_params: false
  model:
    type: havac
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
    encoder_hidden_size_list:
    - 4
    actor_head_hidden_size: 64
    actor_head_layer_num: 0
    critic_head_hidden_size: 64
    critic_head_layer_num: 0
    sigma_type: independent
    bound_type: null
    equal_init: true
  learn:
    discount_factor: 0.99
    value_norm: true
    anneal: false
    anneal_steps: null
    batch_size: 8
    entropy_weight: 0.01
    adv_norm: true
    grad_clip_value: 0.5
    epoch_per_collect: 4
    clip_ratio: 0.2
    value_clip: null
    learning_rate: 0.001
    critic_learning_rate: null
  collect:
    n_sample: 16
    n_episode: null
    unroll_len: 16
    gae_lambda: 0.9
  eval:
    every_steps: 32
reward_model: null
stages: []
checkpoint:
  every_seconds: 120.0
log:
  every_steps: 16
  quiet: true
