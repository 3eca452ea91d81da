"""Two reasoning nodes that label a ticket in parallel, inside your own graph. Usage: pipeline.py [MODEL]"""

import sys
from typing import TypedDict

from langgraph.graph import START, StateGraph

from entro_graph import create_reasoning_graph, create_reasoning_node

LABELS = {"team": ["Billing", "Bug", "Account"], "urgency": ["Can wait", "Urgent"]}


class Ticket(TypedDict):
    text: str
    team: str
    urgency: str


graph, builder = create_reasoning_graph(*sys.argv[1:]), StateGraph(Ticket)
for key, choices in LABELS.items():
    node = create_reasoning_node(graph, input_key="text", output_key=key, settings={"choices": choices})
    builder.add_node(f"label_{key}", node).add_edge(START, f"label_{key}")
print(builder.compile().invoke({"text": "The app closes when I open a photo, and I present in an hour."}))
