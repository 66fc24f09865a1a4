"""The taps of TensorFlow: eager, under `tf.function`, and in the graphs that a `Session` runs."""
