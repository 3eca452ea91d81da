const ROW_HEIGHT = 30;
const ACTION_SYMBOLS = { deepen: "↓", expand: "Y", stop: "■", forced: "!", none: "" };

// Each chain gets a column. A step's first child stays in its column, and a fork opens the next free one.
function layOutSteps(steps) {
  const nodes = new Map(steps.map((step) => [step.id, { ...step, children: [] }]));
  const roots = [];
  for (const node of nodes.values()) {
    node.parent = nodes.get(node.parent_id);
    (node.parent?.children ?? roots).push(node);
  }
  let columnCount = 0;
  for (const stack = roots.toReversed(); stack.length; ) {
    const node = stack.pop();
    node.row = node.parent ? node.parent.row + 1 : 0;
    node.column = node.parent?.children[0] === node ? node.parent.column : columnCount++;
    stack.push(...node.children.toReversed());
  }
  return { nodes, columnCount };
}

function getPath(node) {
  const path = [];
  for (; node; node = node.parent) path.push(node);
  return path.reverse();
}

function getKind(node) {
  return node.type === "forced_answer" ? "forced" : (node.action ?? "none");
}

function createVotes(tree) {
  const total = tree.votes.reduce((sum, [, weight]) => sum + weight, 0);
  const rows = tree.votes.map(([answer, weight]) =>
    createElement("li", {},
      createElement("span", { class: "label", title: answer }, answer),
      createElement("meter", { value: weight, max: total, "aria-label": "share of the votes" }),
      `${+weight.toFixed(2)} ${weight === 1 ? "vote" : "votes"}`));
  return createElement("ul", { class: "votes", "aria-label": "Votes" }, rows);
}

function createHeader(tree) {
  const winner = tree.chains.find((chain) => chain.last_step_id === tree.winning_step_id);
  const answer = tree.confidence == null ? winner?.answer : tree.answer; // a bare trace has no result
  const facts = [
    tree.status,
    tree.confidence != null && `confidence ${formatNumber(tree.confidence, 2)}`,
    `${tree.chains.length} chains, ${tree.steps.length} steps, ${tree.usage.output_tokens} tokens`,
    `${tree.strategy} on ${tree.model}, seed ${tree.seed}`,
  ];
  return createElement("header", {},
    createElement("div", {},
      createElement("h1", { class: "text", tabindex: 0 }, tree.question),
      createElement("p", { class: "answer text" }, answer == null ? "No answer" : `Answer: ${answer}`),
      createElement("p", { class: "muted" }, facts.filter(Boolean).join(" · "))),
    createVotes(tree));
}

function createPlot(path, selected, field, title, digits) {
  const values = path.map((node) => node[field]);
  if (values.includes(null)) return null;
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const getX = (index) => 52 + (index * 238) / Math.max(path.length - 1, 1);
  const getY = (value) => 76 - (52 * (value - low)) / (high - low || 1);
  const createLabel = (x, y, text, anchor) => createShape("text", { x, y, "text-anchor": anchor }, text);
  return createShape("svg", { viewBox: "0 0 300 98", class: "plot", role: "img", "aria-label": `${title} by step` },
    createLabel(0, 11, title, "start"),
    createLabel(42, 28, formatNumber(high, digits), "end"),
    createLabel(42, 80, formatNumber(low, digits), "end"),
    createLabel(52, 95, "step 1", "middle"),
    createLabel(290, 95, String(path.length), "middle"),
    createShape("polyline", { points: values.map((value, index) => [getX(index), getY(value)]).join(" ") }),
    path.map((node, index) =>
      createShape("circle", { cx: getX(index), cy: getY(values[index]), r: node === selected ? 5.5 : 3, class: getKind(node) })));
}

function createDetails(node, path, chain, selectNode) {
  const facts = {
    entropy: formatNumber(node.entropy, 3),
    variance: formatNumber(node.entropy_variance, 4),
    "log-probability": formatNumber(node.mean_logprob, 2),
    tokens: node.token_count,
    recommended: node.recommended_action ?? "–",
    taken: node.action ?? "–",
    ...(node.score != null && { score: formatNumber(node.score, 2) }),
  };
  const items = path.map((other) =>
    createElement("li", { class: "text", "aria-current": other === node, click: () => selectNode(other) }, other.text.trim()));
  return [
    createElement("h2", {}, `Step ${node.id}${node.type === "forced_answer" ? " (forced answer)" : ""}`),
    createElement("p", { class: "step-text text" }, node.text.trim()),
    createElement("dl", {}, Object.entries(facts).map(([name, value]) =>
      createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, String(value))))),
    createElement("div", { class: "plots" },
      createPlot(path, node, "entropy", "entropy", 2),
      createPlot(path, node, "entropy_variance", "entropy variance", 4)),
    createElement("h2", {}, `Its chain: ${shortenText(chain?.answer ?? "no answer", 60)} (ended by ${chain?.finish_reason})`),
    createElement("ol", {}, items),
  ];
}

function findNeighbor(nodes, node, key) {
  if (key === "ArrowUp") return node.parent;
  if (key === "ArrowDown") return node.children[0];
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[key];
  const getDistance = (other) => Math.abs(other.row - node.row);
  return [...nodes.values()]
    .filter((other) => other.column === node.column + direction)
    .sort((left, right) => getDistance(left) - getDistance(right))[0];
}

function createTree(tree) {
  const { nodes, columnCount } = layOutSteps(tree.steps);
  const columnWidth = Math.min(Math.max(560 / columnCount, 34), 90);
  const getX = (node) => (node.column + 0.5) * columnWidth;
  const getY = (node) => (node.row + 0.6) * ROW_HEIGHT;
  const chains = new Map(tree.chains.map((chain) => [chain.last_step_id, chain]));
  const winningPath = new Set(getPath(nodes.get(tree.winning_step_id)));
  const details = createElement("section", { class: "details", "aria-live": "polite" });
  const shapes = [];
  let selected;

  function selectNode(node) {
    for (const [other, isSelected] of [[selected, false], [node, true]]) {
      other?.button.setAttribute("aria-pressed", isSelected);
      other?.button.setAttribute("tabindex", isSelected ? 0 : -1);
    }
    let leaf = (selected = node);
    while (leaf.children.length) leaf = leaf.children.find((child) => winningPath.has(child)) ?? leaf.children[0];
    details.replaceChildren(...createDetails(node, getPath(leaf), chains.get(leaf.id), selectNode));
  }

  function moveSelection(event) {
    if (!event.key.startsWith("Arrow")) return;
    event.preventDefault();
    selectNode(findNeighbor(nodes, selected, event.key) ?? selected);
    selected.button.focus();
  }

  for (const node of nodes.values()) {
    const isWinning = winningPath.has(node);
    if (node.parent) {
      const path = `M${getX(node.parent)},${getY(node.parent)} v${ROW_HEIGHT / 2} H${getX(node)} V${getY(node)}`;
      shapes[isWinning ? "push" : "unshift"](createShape("path", { d: path, class: isWinning ? "winning" : "" }));
    }
    if (chains.has(node.id)) {
      const label = shortenText(chains.get(node.id).answer ?? "–", Math.floor(columnWidth / 7));
      shapes.push(createShape("text", { x: getX(node), y: getY(node) + 25, "text-anchor": "middle" }, label));
    }
    node.button = createElement("button", {
      class: `step ${getKind(node)}${isWinning ? " winning" : ""}`,
      style: { left: `${getX(node)}px`, top: `${getY(node)}px` },
      tabindex: -1,
      title: node.text.trim(),
      "data-step": node.id,
      "aria-label": `Step ${node.id}, ${getKind(node)}${isWinning ? ", on the winning path" : ""}`,
      click: () => selectNode(node),
    }, ACTION_SYMBOLS[getKind(node)]);
  }
  const rowCount = [...nodes.values()].reduce((count, node) => Math.max(count, node.row + 2), 0);
  const legend = Object.entries(ACTION_SYMBOLS).map(([kind, symbol]) =>
    createElement("span", {}, createElement("i", { class: `step ${kind}` }, symbol), kind === "none" ? "no decision" : kind));
  if (nodes.size) {
    selectNode([...winningPath][0] ?? nodes.values().next().value);
    requestAnimationFrame(() => (selected.button.parentElement.scrollLeft = getX(selected) - 8 * columnWidth));
  }
  return createElement("div", { class: "tree" },
    createHeader(tree),
    createElement("section", {},
      createElement("p", { class: "legend muted" }, legend, createElement("span", { class: "winning" }, "winner")),
      createElement("div", { class: "canvas", role: "group", "aria-label": "Steps; the arrow keys move between them", keydown: moveSelection },
        createShape("svg", { width: columnCount * columnWidth, height: rowCount * ROW_HEIGHT, "aria-hidden": true }, shapes),
        [...nodes.values()].map((node) => node.button))),
    details);
}
