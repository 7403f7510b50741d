"""OpenAI's chat API as the agentic grader speaks it. Grading and the dashboard's endpoint test share all of it."""
