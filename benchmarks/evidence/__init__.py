"""How often the evidence grader orders two passing rollouts as a model-labelled set does."""
