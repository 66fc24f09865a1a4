"""The taps of environments: single or vector ones, from Gymnasium, the old Gym or Stable-Baselines3."""
