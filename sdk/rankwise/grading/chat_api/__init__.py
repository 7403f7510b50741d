"""A client for OpenAI's chat API, for the agentic grader and for the dashboard's test of an endpoint."""
