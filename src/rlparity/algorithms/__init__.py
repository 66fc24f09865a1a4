"""The algorithms that `check` knows. skeleton.py is what they share; ddpg/ and ppo/ hold what differs."""
