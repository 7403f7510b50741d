"""What the web process does around every view: size limits, middleware, error answers and the health check."""
