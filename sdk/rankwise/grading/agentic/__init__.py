"""The agentic grader: a model that inspects a group with tools, and then submits a verdict."""
