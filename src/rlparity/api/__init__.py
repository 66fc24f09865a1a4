"""The three things that rlparity does: check, train and bless baselines."""
