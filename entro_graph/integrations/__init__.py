"""The graph as a chat model, a tool, a node and a middleware."""
