"""From arrays to a cause, for `check` and for `diff`. A formula fits exactly or not at all."""
