"""Fork where the model is unsure, and weight votes by likelihood. Usage: custom_strategy.py [MODEL]"""

import math
import sys

from entro_graph import Decision, ReasoningSettings, Strategy, create_reasoning_graph, register_strategy
from entro_graph.reasoning.tree import Step, Tree


@register_strategy
class ForkWhenUnsure(Strategy):
    name = "fork_when_unsure"

    def decide_action(self, step: Step, tree: Tree, settings: ReasoningSettings) -> Decision:
        action = "expand" if step["mean_logprob"] < -0.4 else "deepen"
        return Decision(recommended_action=action, action=action)

    def compute_vote_weight(self, path: list[Step], settings: ReasoningSettings) -> float:
        return math.exp(min(step["mean_logprob"] for step in path))


settings = ReasoningSettings(strategy="fork_when_unsure", min_chains=2, max_chains=4)
graph = create_reasoning_graph(*sys.argv[1:], settings=settings)
result = graph.invoke({"question": "A box holds 6 rows of 8 pears, and 5 are eaten. How many are left?"})
print(f"{result['reasoning_trace']['votes']} -> {result['answer']}")
