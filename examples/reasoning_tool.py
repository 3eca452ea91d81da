"""The graph as a tool for any agent, called here as a model would call it. Usage: reasoning_tool.py [MODEL]"""

import sys

from entro_graph import create_reasoning_graph, create_reasoning_tool

tool = create_reasoning_tool(create_reasoning_graph(*sys.argv[1:]))
question = "A lamp costs 10 dollars, less 30%. How many dollars do two cost?"
message = tool.invoke({"type": "tool_call", "id": "1", "name": tool.name, "args": {"question": question}})
print(message.content)
print("Votes:", message.artifact["votes"])
