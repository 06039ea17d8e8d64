// A flame graph for each role and phase, as boxes of text that the browser can search.

const BOX_HEIGHT = 20;
const FEW_SAMPLES = 20;
const TRUNK_SHOWN = 6;

function flameTree(graph) {
  const root = { seconds: graph.seconds, callees: [] };
  const path = [root];
  for (const [depth, frame, seconds, waited] of graph.boxes) {
    path[depth + 1] = { frame, seconds, waited, callees: [] };
    path[depth].callees.push(path[depth + 1]);
  }
  return root;
}

/** The callers that nearly every sample has, apart from the last few and from any of the user's reward or tool code. */
function trunkOf(root) {
  const trunk = [];
  for (let box = root.callees[0]; box?.seconds >= 0.98 * root.seconds; box = box.callees[0]) trunk.push(box);
  const owners = trunk.map((box) => data.flames.frames[box.frame][2]);
  const calledBack = owners.findIndex((owner, depth) => owner === "user" && depth > 0 && owners[depth - 1] !== "user");
  return trunk.slice(0, Math.max(Math.min(trunk.length - TRUNK_SHOWN, calledBack < 0 ? Infinity : calledBack - 2), 0));
}

function flameBox(box, total, left, width, depth) {
  const [name, place, owner] = data.flames.frames[box.frame];
  const made = element(
    "div",
    box.waited > 0.9 * box.seconds ? `${owner} hatched` : owner,
    name,
    element("span", "", place),
  );
  Object.assign(made.style, { left: `${left * 100}%`, width: `${width * 100}%`, top: `${depth * BOX_HEIGHT}px` });
  const percent = (seconds) => `${((100 * seconds) / total).toFixed(1)}%`;
  const rows = [
    [place],
    [say("share"), percent(box.seconds)],
    ...(box.waited ? [[say("in_collective"), percent(box.waited)]] : []),
  ];
  made.onpointermove = (event) => showTip(event, name, rows);
  made.onmouseleave = hideTip;
  return made;
}

function flameGraph(graph) {
  const [root, holder] = [flameTree(graph), element("div")];
  const trunk = trunkOf(root);

  function show(from, isEnlarged) {
    const area = element("div", "flame");
    let deepest = 0;
    const place = (boxes, left, depth) => {
      for (const box of boxes) {
        const width = box.seconds / from.seconds;
        if (width < 0.002) continue;
        area.appendChild(flameBox(box, root.seconds, left, width, depth)).onclick = () => show(box, true);
        deepest = Math.max(deepest, depth + 1);
        place(box.callees, left, depth + 1);
        left += width;
      }
    };
    place(isEnlarged ? [from] : from.callees, 0, 0);
    area.style.height = `${deepest * BOX_HEIGHT}px`;
    const head = element("div", "flame-head", ...(graph.is_main ? [] : [element("h3", "", say("other_threads"))]));
    if (from !== root) {
      const button = head.appendChild(
        element("button", "", isEnlarged ? say("back") : say("callers", { count: trunk.length })),
      );
      button.onclick = () => show(isEnlarged ? (trunk.at(-1) ?? root) : root, false);
    }
    head.append(
      element("span", "aside", say(graph.samples < FEW_SAMPLES ? "few_samples" : "samples", { count: graph.samples })),
    );
    hideTip();
    holder.replaceChildren(head, area);
  }

  show(trunk.at(-1) ?? root, false);
  return holder;
}

function mountFlames(chips, holder) {
  const main = data.flames.graphs.filter((graph) => graph.is_main);
  const hues = new Map(data.phases);
  main.sort((one, other) => one.role.localeCompare(other.role));
  for (const { role, phase, seconds } of main) {
    const total = main.reduce((sum, graph) => sum + (graph.role === role ? graph.seconds : 0), 0);
    const name = role ? `${role}: ${phase}` : phase;
    const share = element("span", "aside", `${Math.round((100 * seconds) / total) || "<1"}%`);
    const chip = chips.appendChild(
      element("button", "", element("i", `swatch ${hues.get(phase) ?? "slate"}`), name, share),
    );
    chip.onclick = () => {
      for (const other of chips.children) other.ariaPressed = other === chip;
      const graphs = data.flames.graphs.filter((graph) => graph.phase === phase && graph.role === role);
      holder.replaceChildren(...graphs.sort((one, other) => other.is_main - one.is_main).map(flameGraph));
    };
  }
  const wanted = [data.marks[0]?.phase, ...main.map((graph) => graph.phase).filter((phase) => phase !== "startup")];
  const first = wanted.map((phase) => main.findIndex((graph) => graph.phase === phase)).find((place) => place >= 0);
  chips.children[first ?? 0]?.click();
}
