"""From arrays to a cause. Each module fits one formula to what one side did, exactly or not at all."""
