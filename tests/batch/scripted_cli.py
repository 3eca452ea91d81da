"""Runs the command with a model that answers a question's last number.

python -m tests.batch.scripted_cli batch FILE --output-file FILE
"""

import re

from entro_graph.cli import options
from entro_graph.cli.main import main
from entro_graph.testing import ScriptedDecoder


def get_replies(prompt):
    return [f"The answer is {re.findall(r'\d+', '0' + prompt)[-1]}."]


if __name__ == "__main__":
    options.load_model = lambda **_: ScriptedDecoder(get_replies).as_model()
    main()
