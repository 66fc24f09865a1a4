"""An environment against its port. a plays and records episodes, and b follows them in its own process."""
