# Eight members tune lr, tau and gamma in one run, on two MuJoCo tasks and Rover-Tower
# `python benchmarks/tuning.py` runs this, and then sets it against separate runs and Optuna's TPE.
base:
  steps: 40_000
  learner: {hidden: 64}
  eval: {keep: last}
  population:
    size: 8
    search:
      lr: {log: [1e-5, 1e-2]}
      tau: {log: [0.001, 0.2]}
      gamma: {log: [0.8, 0.999]}
tasks:
  HalfCheetah: &mujoco
    env: HalfCheetah-v5
    algo: sac
    num_envs: 2
    learner: {batch_size: 128, updates_per_step: 0.8, entropy_target: -0.5}
    replay: {start: 2000}
    eval: {every: 40_000, episodes: 3, final_episodes: 10}
  Hopper:
    <<: *mujoco
    env: Hopper-v5
  Rover-Tower:
    env: rover_tower
    algo: maac
    steps: 160_000
    eval: {every: 40_000}
variants:
  population:
seeds: [2, 3, 4, 5, 6]  # lower ones were seen while the defaults of a search were chosen
