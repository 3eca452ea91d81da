const strategies = Object.entries(data.strategies);

function formatEstimate(value, interval, isSigned) {
  const format = (number) => `${isSigned && number > 0 ? "+" : ""}${formatNumber(100 * number, 0)}`;
  return format(value) + (interval ? ` (${interval.map(format).join(" to ")})` : "");
}

function createTable(headings, rows) {
  const table = createElement("table", {},
    createElement("thead", {}, createElement("tr", {}, headings.map((text) => createElement("th", { scope: "col" }, text)))),
    createElement("tbody", {}, rows.map((cells) => createElement("tr", {}, cells.map((cell) => createElement("td", {}, cell))))));
  return createElement("div", { class: "scroll" }, table);
}

function createSummary() {
  const rows = strategies.map(([name, figures], index) => [
    String(index + 1),
    name,
    formatEstimate(figures.accuracy, figures.accuracy_interval),
    name === data.baseline ? "" : formatEstimate(figures.paired_difference, figures.paired_difference_interval, true),
    formatNumber(figures.mean_steps, 1),
    formatNumber(figures.mean_output_tokens, 0),
    formatNumber(figures.mean_elapsed_seconds, 1),
    formatNumber(figures.confidence_auroc, 2),
    `${figures.unanswered_indices.length} / ${figures.failed_indices.length}`,
  ]);
  const headings = ["", "strategy", "accuracy, %", "difference", "steps", "tokens", "seconds", "AUROC", "unanswered / failed"];
  return createTable(headings, rows);
}

function createScatterPlot() {
  const points = strategies.map(([name, figures], index) => ({ name, index, ...figures })).filter((point) => point.mean_output_tokens);
  if (!points.length) return null;
  const powers = points.map((point) => Math.log2(point.mean_output_tokens));
  const [firstPower, lastPower] = [Math.ceil(Math.min(...powers)) - 1, Math.floor(Math.max(...powers)) + 1];
  const lowest = Math.floor(10 * Math.min(...points.map((point) => point.accuracy_interval[0])));
  const getX = (tokens) => 50 + (620 * (Math.log2(tokens) - firstPower)) / (lastPower - firstPower);
  const getY = (accuracy) => 270 - (250 * (10 * accuracy - lowest)) / (10 - lowest);
  const shapes = [createShape("text", { x: 360, y: 308, "text-anchor": "middle" }, "output tokens per question")];
  for (let tenth = lowest; tenth <= 10; tenth++) {
    shapes.push(createShape("path", { d: `M50,${getY(tenth / 10)} H670`, class: "grid" }));
    shapes.push(createShape("text", { x: 42, y: getY(tenth / 10) + 4, "text-anchor": "end" }, `${10 * tenth}%`));
  }
  for (let power = firstPower; power <= lastPower; power++) {
    shapes.push(createShape("text", { x: getX(2 ** power), y: 290, "text-anchor": "middle" }, String(2 ** power)));
  }
  // Strategies with equal figures share a point, so that none hides another.
  for (const group of Map.groupBy(points, (point) => `${point.mean_output_tokens} ${point.accuracy}`).values()) {
    const [x, y, [low, high]] = [getX(group[0].mean_output_tokens), getY(group[0].accuracy), group[0].accuracy_interval];
    shapes.push(createShape("g", { class: "point" },
      createShape("title", {}, group.map((point) => point.name).join(", ")),
      createShape("path", { d: `M${x},${getY(low)} V${getY(high)}` }),
      createShape("circle", { cx: x, cy: y, r: 4 }),
      createShape("text", { x: x + 6, y: y - 4 }, group.map((point) => point.index + 1).join(", "))));
  }
  return createShape("svg", { viewBox: "0 0 700 315", class: "scatter", role: "img", "aria-label": "Accuracy against tokens" }, shapes);
}

function showResult(result) {
  const dialog = createElement("dialog", { close: () => dialog.remove() },
    createElement("button", { class: "close", click: () => dialog.close() }, "Close"),
    result.tree ? createTree(result.tree) : createElement("p", { class: "text" }, result.error));
  document.body.append(dialog);
  dialog.showModal();
}

function createQuestions() {
  const createButton = (result) =>
    createElement("button", { class: result.is_correct ? "correct" : "wrong", click: () => showResult(result) },
      `${result.is_correct ? "✓" : "✗"} ${shortenText(result.answer ?? (result.error ? "failed" : "no answer"), 14)}`);
  const rows = data.questions.map((question) => [
    String(question.index),
    createElement("span", { title: question.text ?? "" }, shortenText(question.text ?? "", 60)),
    shortenText(question.expected, 20),
    ...strategies.map(([name]) => createButton(question.results[name])),
  ]);
  const headings = strategies.map(([name], index) => createElement("span", { title: name }, `${index + 1}. ${shortenText(name, 12)}`));
  return createTable(["index", "question", "expected", ...headings], rows);
}

fillElement(document.querySelector("main"), {}, [
  createElement("h1", {}, `${data.questions.length} questions`),
  createElement("p", { class: "muted" }, `95% intervals; differences are paired with ${data.baseline}. Seconds are shown only where they were measured.`),
  createSummary(),
  createScatterPlot(),
  createElement("h2", {}, "Select an answer to see its tree"),
  createQuestions(),
]);
