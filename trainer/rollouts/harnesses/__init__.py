"""What plays the turns of a rollout: the built-in agent, or any program that calls the policy proxy."""
