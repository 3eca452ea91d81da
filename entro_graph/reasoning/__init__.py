"""The method in plain Python: no torch and no LangGraph."""
