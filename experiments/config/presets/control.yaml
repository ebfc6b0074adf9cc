# SAC that learns MuJoCo's locomotion tasks in 100,000 steps: covey train control env=Ant-v4
env: Hopper-v4
algo: sac
steps: 100_000
num_envs: 2
learner:
  hidden: 128
  lr: 1e-3
  lr_scale: linear:100000,1.6,0.02  # so that the last weights are steady. With other steps, stretch the schedules
  gamma: 0.995  # at 0.99 the hopper settles for a dive
  horizon_scale: linear:70000,0.25,1  # a short horizon learns faster at first
  tau: 0.02
  entropy_target: -0.5
  batch_size: 128
  updates_per_step: 1.5
replay:
  start: 3000
  n_step: 3
  recency: linear:100000,1,3.5  # from 2 at once, many cheetahs learn to run on their backs
eval: {every: 20_000, episodes: 2, final_episodes: 20, keep: last}
