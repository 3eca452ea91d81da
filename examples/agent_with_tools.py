"""An agent on a local model, whose chains vote on each tool call. Usage: agent_with_tools.py [MODEL]"""

import sys

from langchain.agents import create_agent

from entro_graph import ChatEntro, load_model


def get_price(item: str) -> int:
    """Return the price of one item, in dollars."""
    return 7


agent = create_agent(ChatEntro(model=load_model(*sys.argv[1:])), [get_price])
messages = agent.invoke({"messages": "How many dollars do two lamps cost?"})["messages"]
for message in messages:
    for call in getattr(message, "tool_calls", ()):
        print(f"{call['name']}({call['args']})")
print(f"-> {messages[-1].text} (confidence {messages[-1].response_metadata['confidence']:.2f})")
