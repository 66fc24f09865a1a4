"""`rlparity check`. A rung's file reads from top to bottom: what a worker records, the plan, the verdict."""
