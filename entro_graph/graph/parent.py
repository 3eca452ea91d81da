"""Fits a subgraph's output to its parent's `messages` channel."""

from typing import Any

from langchain_core.runnables import RunnableConfig

_READ_KEY = "__pregel_read"  # LangGraph has no public way to see a parent's reducers


def trim_history(output: Any, config: RunnableConfig | None) -> Any:
    """Return only the new message to a parent that would append the history to itself."""
    if not isinstance(output, dict) or not output.get("messages"):
        return output
    reader = (config or {}).get("configurable", {}).get(_READ_KEY)
    channels = next((value for value in getattr(reader, "args", ()) if isinstance(value, dict)), {})
    reducer, reply = getattr(channels.get("messages"), "operator", None), output["messages"][-1:]
    return output | {"messages": reply} if reducer and len(reducer([*reply], [*reply])) > 1 else output
