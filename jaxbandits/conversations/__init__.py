"""When to ask about key-terms, and which ones."""
