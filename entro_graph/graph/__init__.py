"""The LangGraph graph that grows a reasoning tree."""
