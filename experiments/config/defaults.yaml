# The defaults of a new run. A key that no block sets has the default of its field.
#
# Each block applies where its name holds, and lies over the blocks above it. What the user gives lies over
# them all. A comma in a name means "and". Between commas are alternatives joined by "or", each of which may
# start with "not":
#   an algorithm       sac, ppo, ...
#   a family           soft, deterministic, q, on_policy; off_policy
#   a trait            team; over_four_agents; large_team (over 32); over_400_agents; discrete (some agent's
#                      actions are); compiled (a built-in or batched simulator); image; counts (all that is
#                      seen is an image whose bounds span at most 32); screen (the encoder is small or nature);
#                      search (population.search is given); turns (one agent acts at a time); league; contest
#                      (two sides learn); rated (and matches decide between policies)
#   a setting          learner.lstm (it is on), learner.head=c51
#
# The few defaults that need arithmetic are in `defaults.py`. None depends on `steps`, so that extending a run
# equals having asked for more at once.

always:
  wrappers: {follow_absent: true, action_masks: true}
  learner: {layer_norm: true, reward_scaling: robust}
  population:
    score: {episodes: by_length, reset: true}
    transfer: {recover: true}

# Copies of the environment

actors or q: {num_envs: 4}
team or on_policy or r2d2: {num_envs: 8}
q, image: {num_envs: 16}
compiled:
  num_envs: 64
  replay: {start: 5000}
  eval: {every: 20_000, episodes: 250, final_episodes: 2000, copies: 250}
  log: {every: 10_000}
  checkpoint: {every: 250_000}

# Families

off_policy:
  replay: {n_step: 3}
soft or deterministic, not team, not discrete:
  learner: {hidden: 128}
deterministic:  # the penalty keeps tanh and softmax from saturating, where no gradient would bring them back
  learner: {policy_output_scale: 0.1, logit_penalty: 1e-3}
q:
  learner: {batch_size: 128}
on_policy, discrete:  # not for a Box, where a bonus widens a Gaussian until most of its draws are clipped
  learner: {entropy_weight: 0.01}

# Algorithms

maac or masac or maddpg:
  learner: {activation: leaky_relu}
maac or mappo:
  learner: {share_weights: true}
masac or maddpg, over_four_agents:  # fewer learn faster each with its own weights
  learner: {share_weights: true}
ddpg:
  learner: {twin_critics: false, noise_type: ou}
td3:
  learner: {target_noise: 0.2, policy_delay: 2}
maddpg:
  learner: {twin_critics: false, gumbel_temperature: 1.0, noise: "linear:50000,0.3,0.1"}
iqn:
  learner: {huber: 1.0}
rainbow:
  learner: {dueling: true, noisy: true, huber: 1.0}
  replay: {prioritized: true}
r2d2:
  learner: {dueling: true}
  replay: {prioritized: true}
a2c:  # so few advantages are often only noise, which standardising would enlarge
  learner: {rollout: 8, gae_lambda: 1.0, standardize_advantages: false}
ppo or mappo:
  learner: {batch_size: 128, gae_lambda: 0.9}

# Images. One hidden layer follows each encoder, as in its paper.

large_team, learner.encoder=grid:  # so many small views train several times as fast flattened
  learner: {encoder: none}
not learner.encoder=none:
  learner: {depth: 1, observation_scaling: channels}
not learner.encoder=none, counts:
  learner: {observation_scaling: none}
learner.encoder=grid or learner.encoder=board:
  learner: {hidden: 128}
learner.encoder=small:
  learner: {hidden: 256}
learner.encoder=nature:
  learner: {hidden: 512}
image, q:
  learner: {lr: 2.5e-4, batch_size: 64, updates_per_step: 0.25, tau: 0.005, epsilon: "linear:100000,1,0.01"}
  replay: {start: 5000, capacity: 100_000}
image, rainbow, not learner.lstm:  # with one hidden layer and the usual rate, it stalls on MinAtar's Breakout
  learner: {depth: 2, lr: 1e-3}

# Teams: an update costs more, and each step holds more experience.

team:
  learner: {gamma: 0.95}
team, off_policy:
  learner: {tau: 0.02, updates_per_step: 0.1}
team, soft or deterministic:
  learner: {lr: 2e-3}
team, deterministic, discrete:  # an agent that settles early on one action gives the others nothing to answer
  learner: {logit_penalty: 3e-3}
team, q:
  learner: {share_weights: true, epsilon: "linear:50000,1,0.05"}
team, ppo or mappo:
  learner: {epochs: 8, gae_lambda: 0.8}

# Built-in simulators: steps are nearly free, so each is used less.

compiled, off_policy:
  learner: {updates_per_step: 0.01}
compiled, soft:
  learner: {twin_critics: false, temperature: 0.02}
compiled, q:
  learner: {batch_size: 256, epsilon: "linear:200000,1,0.05"}
  replay: {capacity: 100_000}  # older rows show teammates that have since changed their ways
compiled, ppo or mappo:
  learner: {epochs: 4, batch_size: 256, lr: 2e-3}

# Large teams. Nothing may grow with the square of their size, and one step is much experience.

large_team:
  learner: {share_weights: true, agent_ids: false}
large_team, mappo or masac or maddpg:
  learner: {critic: uniform}
over_400_agents, learner.critic=attention:  # among fewer, the kernel attends to all in less time
  learner: {neighbours: 32}
large_team, not compiled:
  num_envs: 8
  replay: {start: 200}
  eval: {episodes: 4, final_episodes: 20, copies: 4}
large_team, ppo or mappo:
  learner: {epochs: 2}

# A switch brings the defaults that go with it, whether the algorithm or the user sets it.

learner.agent_ids=False:
  learner: {share_weights: true}
learner.noisy:
  learner: {epsilon: 0.0}
learner.pal or learner.munchausen:  # as published
  learner: {double: false}
learner.td_lambda:
  learner: {batch_size: 32, sequence: 10, overlap: 0.0}
off_policy, learner.lstm:  # an update holds many rows, so there are fewer, and each goes further
  learner: {batch_size: 32, updates_per_step: 0.1, tau: 0.05, lr: 2e-3}
  replay: {n_step: 5}
  population.transfer.batch_size: 32
off_policy, learner.lstm, team or image:
  learner: {updates_per_step: 0.025}
off_policy, learner.lstm, image:
  learner: {lr: 5e-4}
off_policy, learner.lstm, compiled:
  learner: {updates_per_step: 0.005}

# To a team's joint Q, later rewards bring the noise of the others' old policies. A built-in task has so few
# updates that they are needed all the same.

vdn or qmix:
  replay: {n_step: 3}
maac or masac or maddpg or vdn or qmix, team, not compiled:
  replay: {n_step: 1}
learner.td_lambda, q:
  replay: {n_step: 1}

# Screens: the numbers that are usual on Atari, where an update and an episode both cost far more.

screen:
  learner: {depth: 1, lr: 2.5e-4}
  eval: {every: 100_000, final_episodes: 30, max_length: 27_000}  # Atari ends an episode after 108,000 frames
screen, off_policy:
  learner: {lr: 1e-4, batch_size: 32}
  replay: {start: 5000}
screen, soft or deterministic, not team:
  learner: {updates_per_step: 0.25}

# Populations. Training episodes are of different ages, and in a run that improves the newest wins.

not population.score.source, not population.transfer.method=extra_updates, not population.transfer.method=reset:
  population.transfer.evaluate_first: true
population.transfer.reinitialize:  # its harm shows only after some updates
  population.transfer: {audit_after: 1000, audit_returns: true}
population.transfer.method=reset:
  population.transfer.students: in_turn
on_policy, learner.lstm:
  population.transfer.method: copy
# At first a member that does nothing outscores one that is learning to move, and would replace it.
search, off_policy, not population.transfer.every:
  population.transfer.delay: 1
search, off_policy, compiled, not population.transfer.every:  # an interval has only 50 updates
  population.transfer.delay: 3
search:
  population:
    score: {source: evaluation}
    transfer: {method: copy_or_distill, every: 2000, share: 0.5, perturb_factor: 1.5, redraw: 0.25}
search, not population.transfer.method=extra_updates, not population.transfer.method=reset:
  population.transfer: {students: worst, evaluate_first: true}
search, team or compiled:
  population.transfer.every: 5000

# Games. An evaluation of a contest is ten times its episodes in matches.

turns:
  learner: {gamma: 0.99, share_weights: true}
  eval: {every: 20_000, episodes: 32, copies: 32, final_episodes: 200}
turns, off_policy:  # a longer window would charge a move with the exploration after it
  replay: {n_step: 1}
turns, q:
  learner: {epsilon: "linear:50000,1,0.1"}
turns, ppo or mappo:
  learner: {epochs: 4, batch_size: 256, gae_lambda: 0.9}
contest, compiled:
  eval: {every: 100_000, episodes: 64, copies: 64}
league, compiled:
  league.every: 50_000
rated:
  population.score.source: evaluation

# A policy that only imitates. Its updates are cheap, and its targets stand still.

teachers.only:
  learner: {lr: 3e-3, batch_size: 256}
  replay: {start: 0}
teachers.only, off_policy:
  learner: {updates_per_step: 0.25}
  replay: {n_step: 1, prioritized: false}
teachers.only, ppo or mappo:
  learner: {epochs: 64}
teachers.only, compiled:
  steps: 400_000
teachers.only, compiled, off_policy:
  learner: {updates_per_step: 0.05}
teachers.only, compiled, ppo or mappo:
  learner: {epochs: 12}
