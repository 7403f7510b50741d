"""OpenAI's and Anthropic's JSON, read into the proxy's own requests and written from its replies. No I/O is here."""
