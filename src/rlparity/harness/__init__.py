"""What the jobs of every algorithm share: guarding a learner, recording it, and searching for a cause."""
