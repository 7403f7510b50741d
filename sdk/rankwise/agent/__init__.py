"""What a policy and an agentic grader share: the turn loop, tools, and the syntaxes of tool calls."""
