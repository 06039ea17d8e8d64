// A flame graph for each role and phase, as boxes of text that the browser can search.

const NARROWEST_BOX = 0.002;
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

class FlameGraph {
  constructor(graph) {
    this.graph = graph;
    this.root = flameTree(graph);
    this.trunk = trunkOf(this.root);
    this.holder = element("div", "flame-graph");
    this.show(this.trunk.at(-1) ?? this.root, false);
  }

  /** `this.rows` gets the boxes at each depth, from left to right. */
  show(from, isEnlarged) {
    const area = element("div", "flame");
    Object.assign(area, { role: "group", ariaLabel: inert(say("flame", { phase: this.graph.phase })) });
    area.setAttribute("aria-describedby", "flame-keys");
    this.enlarged = isEnlarged ? from : null;
    this.rows = [];
    const place = (boxes, caller, left, depth) => {
      for (const box of boxes) {
        const width = box.seconds / from.seconds;
        if (width < NARROWEST_BOX) continue;
        const shown = { box, caller, depth, element: this.boxElement(box, left, width, depth) };
        (this.rows[depth] ??= []).push(shown);
        area.append(shown.element);
        this.listen(shown);
        place(box.callees, shown, left, depth + 1);
        left += width;
      }
    };
    place(isEnlarged ? [from] : from.callees, null, 0, 0);
    area.style.setProperty("--depth", this.rows.length);
    // The graph is one stop for Tab, and the arrow keys move within it.
    this.current = this.rows[0]?.[0];
    if (this.current) this.current.element.tabIndex = 0;
    hideTip();
    this.holder.replaceChildren(this.head(from), area);
  }

  head(from) {
    const { samples, is_main: isMain } = this.graph;
    const head = element("div", "flame-head", ...(isMain ? [] : [element("h3", "", say("other_threads"))]));
    if (from !== this.root) {
      const label = this.enlarged ? say("back") : say("callers", { count: this.trunk.length });
      head.appendChild(element("button", "", label)).onclick = () => (this.enlarged ? this.back() : this.showCallers());
    }
    head.append(element("span", "aside", say(samples < FEW_SAMPLES ? "few_samples" : "samples", { count: samples })));
    return head;
  }

  describe(box) {
    const [name, place] = data.flames.frames[box.frame];
    const percent = (seconds) => `${((100 * seconds) / this.root.seconds).toFixed(1)}%`;
    const waits = box.waited ? [[say("in_collective"), percent(box.waited)]] : [];
    return [name, [[place], [say("share"), percent(box.seconds)], ...waits]];
  }

  boxElement(box, left, width, depth) {
    const [name, place, owner] = data.flames.frames[box.frame];
    const isWaiting = box.waited > 0.9 * box.seconds;
    const made = element("div", isWaiting ? `${owner} hatched` : owner, name, element("span", "", place));
    Object.assign(made, { tabIndex: -1, role: "button", ariaLabel: spoken(...this.describe(box)) });
    Object.assign(made.style, { left: `${left * 100}%`, width: `${width * 100}%` });
    made.style.setProperty("--depth", depth);
    return made;
  }

  /** The graph gets shorter, and may then lie above the window. */
  enlarge(box) {
    this.show(box, true);
    if (this.holder.getBoundingClientRect().top < menuBottom()) this.holder.scrollIntoView();
    this.focus(this.current);
  }

  back() {
    const { enlarged } = this;
    if (!enlarged) return;
    this.show(this.trunk.at(-1) ?? this.root, false);
    this.focus(this.rows.flat().find(({ box }) => box === enlarged) ?? this.current);
  }

  showCallers() {
    this.show(this.root, false);
    this.focus(this.current);
  }

  focus(shown) {
    if (!shown) return;
    shown.element.scrollIntoView({ block: "nearest" });
    shown.element.focus();
  }

  listen(shown) {
    const { box, depth, element: made } = shown;
    const [name, rows] = this.describe(box);
    made.onpointermove = (event) => isTouch(event) || showTip(event, name, rows);
    onPointerGone(made, hideTip);
    // A finger cannot hover, so its first tap shows the share.
    let isFirstTap = false;
    made.onpointerdown = (event) => (isFirstTap = isTouch(event) && this.tapped !== shown);
    made.onclick = ({ clientX, clientY }) => {
      if (!isFirstTap) return this.enlarge(box);
      this.tapped = shown;
      isFirstTap = false;
      return showTip({ clientX, clientY, pointerType: "touch" }, name, [...rows, [say("tap_again")]]);
    };
    made.onfocus = () => {
      this.current.element.tabIndex = -1;
      this.current = shown;
      made.tabIndex = 0;
      const { left, bottom } = made.getBoundingClientRect();
      if (hasKeyboardFocus(made)) showTip({ clientX: left, clientY: bottom - 10 }, name, rows);
    };
    const beside = (count) => () => this.focus(this.rows[depth][this.rows[depth].indexOf(shown) + count]);
    onKeys(made, {
      ArrowLeft: beside(-1),
      ArrowRight: beside(1),
      ArrowUp: () => this.focus(shown.caller),
      ArrowDown: () => this.focus(this.rows[depth + 1]?.find(({ caller }) => caller === shown)),
      Enter: () => this.enlarge(box),
      " ": () => this.enlarge(box),
      Escape: () => this.back(),
    });
  }
}

function mountFlames(chips, holder) {
  const main = data.flames.graphs.filter((graph) => graph.is_main);
  const hues = new Map(Object.entries(data.hues));
  main.sort((one, other) => one.role.localeCompare(other.role));
  for (const { role, phase, share } of main) {
    const name = role ? `${role}: ${phase}` : phase;
    const chip = chips.appendChild(
      element("button", "", element("i", `swatch ${hues.get(phase)}`), name, element("span", "aside", share)),
    );
    chip.onclick = () => {
      for (const other of chips.children) other.ariaPressed = other === chip;
      const graphs = data.flames.graphs.filter((graph) => graph.phase === phase && graph.role === role);
      graphs.sort((one, other) => other.is_main - one.is_main);
      holder.replaceChildren(...graphs.map((graph) => new FlameGraph(graph).holder));
    };
  }
  const wanted = [data.marks[0]?.phase, ...main.map((graph) => graph.phase).filter((phase) => phase !== "startup")];
  const first = wanted.map((phase) => main.findIndex((graph) => graph.phase === phase)).find((place) => place >= 0);
  chips.children[first ?? 0]?.click();
}
