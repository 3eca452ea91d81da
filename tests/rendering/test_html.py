"""Opens the pages in headless Chromium."""

import io
import json

import pytest
from rich.console import Console

from entro_graph import TreePage
from entro_graph.errors import InputError, StateError
from entro_graph.evaluation.datasets import Example
from entro_graph.evaluation.runner import evaluate_strategies
from entro_graph.rendering.terminal import render_result
from tests.helpers import LONG_REPLY, create_scripted_graph

MARKUP = "</script><img src=x onerror=document.title=1><b>[red]\x1b[2J</b>"
QUESTION = f"Who wrote {MARKUP}?"
REPLY = f"We begin with this step.\nIt holds {MARKUP} too.\nThe answer is <i>Ada</i>."


@pytest.fixture
def open_page(browser, tmp_path):
    """Return a function that opens HTML. The test fails on a script error or a request."""
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: request.url.endswith("page.html") or problems.append(request.url))

    def open_html(html):
        (tmp_path / "page.html").write_text(html)
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_html
    page.close()
    assert problems == []


def create_result():
    return create_scripted_graph([REPLY], settings={"epsilon": 0, "max_chains": 4}).invoke({"question": QUESTION})


@pytest.mark.parametrize("is_notebook", [False, True])
def test_clicked_step_is_shown_and_markup_stays_text(open_page, is_notebook):
    tree = TreePage(create_result())
    page = open_page(tree._repr_html_() if is_notebook else tree.html)
    root = page.frame_locator("iframe") if is_notebook else page
    root.locator('[data-step="1:2"]').click()
    assert root.locator(".step-text").text_content() == f"It holds {MARKUP} too."
    assert root.locator("h1").text_content() == QUESTION
    assert root.locator(".answer").text_content() == "Answer: <i>Ada</i>"
    assert "recommended" in root.locator("dl").text_content()
    assert (root.locator("img, b").count(), root.locator(".plot").count()) == (0, 2)


def test_large_tree_has_no_overlap_and_works_by_keyboard(open_page):
    settings = {"strategy": "tree_of_thoughts", "min_chains": 16, "max_chains": 64}
    result = create_scripted_graph([LONG_REPLY[:-16] * 2 + "The answer is 7."], settings=settings).invoke(
        {"question": "How many?"}
    )
    page = open_page(TreePage(result["reasoning_trace"]).html)
    positions = page.locator("button.step").evaluate_all("steps => steps.map(step => step.style.cssText)")
    assert len({*positions}) == len(result["reasoning_trace"]["steps"]) >= 400
    for key in ["Tab", "Tab", "ArrowDown", "ArrowDown", "ArrowUp"]:
        page.keyboard.press(key)
    assert page.locator("button:focus").get_attribute("data-step") == "0:2"
    assert page.locator("h2").first.text_content() == "Step 0:2"
    colors = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colors.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colors) == 2


def test_report_opens_each_tree_with_one_click(open_page, tmp_path):
    examples = [Example(QUESTION, "<i>Ada</i>"), Example("word " * 9000, "<b>")]
    evaluate_strategies(create_scripted_graph([REPLY]), examples, ["cot", "entroduction"], tmp_path / "run")
    page = open_page((tmp_path / "run/report.html").read_text())
    assert "50 (9 to 91)" in page.locator("table").first.text_content()
    assert page.locator(".point").count() == 2
    page.locator("button.correct").last.click()
    assert page.locator("dialog h1").text_content() == QUESTION
    page.keyboard.press("Escape")
    page.locator("button.wrong").first.click()
    assert "context window" in page.locator("dialog[open]").text_content()
    assert page.locator("img, b").count() == 0


def test_terminal_shows_markup_and_escapes_as_text():
    console = Console(file=io.StringIO(), width=200)
    console.print(render_result(create_result() | {"answer": MARKUP}))
    assert MARKUP.replace("\x1b", "\\x1b") in console.file.getvalue()


def test_page_omits_the_prompt_and_rejects_other_json():
    result = json.loads(json.dumps(create_result() | {"messages": None}))
    assert "token_ids" not in TreePage(result).html
    with pytest.raises(InputError, match="not a finished result"):
        TreePage({"answer": "7"})
    with pytest.raises(StateError, match="schema_version 99"):
        TreePage(result["reasoning_trace"] | {"schema_version": 99})
