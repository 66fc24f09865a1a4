"""`rlparity diff`: runs two training scripts under a probe, and compares what they do."""
