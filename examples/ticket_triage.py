"""Route support tickets to teams, and hand uncertain ones to a person. Usage: ticket_triage.py [MODEL]"""

import sys

from entro_graph import ReasoningSettings, create_reasoning_graph

TEAMS = {"Billing": "charges and invoices", "Bug": "something is broken", "Account": "login and passwords"}
TICKETS = ["I was charged twice in March.", "The app closes when I open a photo."]

graph = create_reasoning_graph(*sys.argv[1:], settings=ReasoningSettings(choices=TEAMS, min_confidence=0.6))
for ticket, result in zip(TICKETS, graph.batch([{"question": ticket} for ticket in TICKETS]), strict=True):
    team = result["answer"] if result["status"] == "answered" else f"a person (best guess: {result['answer']})"
    print(f"{ticket} -> {team}")
