"""Pause a run on the server that `make studio` starts, change an action, and resume. Usage: studio_client.py [URL]"""

import sys

from langgraph_sdk import get_sync_client

client = get_sync_client(url=sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:2024", api_key=None)
thread_id = client.threads.create()["thread_id"]
client.runs.wait(
    thread_id,
    "entro_graph",
    input={"question": "A lamp costs 10 dollars, less 30%. How many dollars do two cost?"},
    context={"strategy": "entroduction", "seed": 1, "min_chains": 1, "max_depth": 4, "max_step_tokens": 16},
    interrupt_before=["deepen", "expand", "stop"],
)
print("Planned:", client.threads.get_state(thread_id)["values"]["planned_actions"]["0:1"]["action"])
client.threads.update_state(thread_id, {"steps": {"0:1": {"action": "expand"}}}, as_node="generate_step")
trace = client.runs.wait(thread_id, "entro_graph")["reasoning_trace"]
print("Taken:", trace["steps"][0]["action"])
print("Votes:", trace["votes"])
