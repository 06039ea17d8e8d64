// The timeline: its axis, its rows, and moving about in it. The canvas stays put while the rows scroll under it.

const AXIS_HEIGHT = 60;
const MARK_TOP = 49;
const RIGHT_MARGIN = 10;
const SHORTEST_SPAN = 0.005;
const STEPS_IN_VIEW = 6;
const TAP_SLACK = 8;

/** The steps that the most detailed row tells apart. A long run has several in one, from `first` to `last`. */
function stepsInOrder() {
  const inSteps = (row) => [...row.blocks, ...row.closeups].filter(([, , step]) => step !== null).length;
  const finest = data.rows.reduce((best, row) => (inSteps(row) > inSteps(best) ? row : best));
  const blocks = finest.blocks.map(([start, end, first, last]) => ({ start, end, first, last }));
  const closeups = finest.closeups.map(([start, end, step]) => ({ start, end, first: step, last: step }));
  const steps = [];
  for (const each of [...closeups, ...blocks].sort((one, other) => one.start - other.start)) {
    const before = steps.at(-1);
    if (before?.start === each.start) continue;
    if (before?.first === each.first && before.last === each.last && each.start <= before.end + 1e-3) {
      before.end = Math.max(before.end, each.end);
      continue;
    }
    if (before?.end > each.start && before.last > before.first)
      Object.assign(before, { end: each.start, last: Math.max(each.first - 1, before.first) });
    steps.push(each);
  }
  // Before a step, time outside the steps is a start-up. After the last it has no name.
  return steps.slice(0, steps.findLastIndex(({ first }) => first !== null) + 1);
}

/** The last step's time goes on while the job shuts down, which can take longer than many steps. */
function endOfSteps(row) {
  const shutdown = data.phases.findIndex(([name]) => name === "shutdown");
  const isShutdown = (shares) => shares.length === 3 && shares[0] === shutdown;
  const block = row.blocks.findLast(([, , step, , shares]) => step !== null && !isShutdown(shares));
  const closeup = row.closeups.findLast(([, , step]) => step !== null);
  if (closeup && !(block?.[0] >= closeup[1])) {
    const segments = threes(closeup[4]);
    const place = segments.findIndex(([, phase]) => phase === shutdown);
    return place < 0 ? closeup[1] : closeup[0] + (segments[place - 1]?.[0] ?? 0);
  }
  return block?.[1] ?? 0;
}

function widestLabel() {
  const context = new OffscreenCanvas(1, 1).getContext("2d");
  context.font = `600 12px ${FONT}`;
  return Math.max(...data.rows.map((row) => context.measureText(row.label.slice(0, 200)).width));
}

class Timeline {
  constructor(scroller) {
    this.scroller = scroller;
    this.canvas = scroller.querySelector("canvas");
    const ranks = data.rows.filter((row) => !row.is_node).length;
    let top = AXIS_HEIGHT;
    this.rows = data.rows.map((row, number) => {
      const height = row.is_node ? 17 : ranks <= 4 ? 46 : ranks <= 20 ? 34 : 22;
      const gap = row.is_node && !data.rows[number - 1].is_node ? 10 : 0;
      top += gap + height;
      return { ...row, top: top - height, height, bar: height - (row.is_node ? 3 : 8) };
    });
    this.height = top;
    const ends = data.rows.flatMap((row) => [row.blocks.at(-1)?.[1] ?? 0, row.closeups.at(-1)?.[1] ?? 0]);
    this.end = Math.max(...ends, ...data.marks.map((mark) => Math.min(mark.time, data.duration)), 1);
    this.stretches = stepsInOrder();
    this.steps = this.stretches.filter(({ first }) => first !== null);
    this.stepsEnd = Math.max(...data.rows.map(endOfSteps)) || this.end;
    this.cursor = new TimelineCursor(this);
    this.labelWidth = widestLabel();
    this.canvas.parentElement.style.height = `${top}px`;
    this.listen();
    this.showAtFirst();
    keepPainted(scroller, () => this.paint());
  }

  showAtFirst() {
    const stop = data.marks.find((mark) => mark.is_stop);
    if (stop) this.showMark(stop);
    else this.showView("steps");
  }

  showView(name) {
    const starts = { steps: this.steps[0]?.start ?? 0, last: this.startBefore(this.stepsEnd) };
    if (name === "whole") this.show(0, this.end, name);
    else this.show(starts[name], this.stepsEnd, name);
  }

  /** The finding, with enough steps before it to see what changed. */
  showMark(mark) {
    const start = this.startBefore(mark.time);
    const next = this.steps.find((step) => step.start > mark.time)?.start ?? this.end;
    this.show(start, Math.min(next + (next - start) / 4, mark.time + 2 * (mark.time - start) + 1, this.end));
  }

  /** The keyboard goes on from just before the finding. */
  jumpTo(mark) {
    this.showMark(mark);
    this.cursor.time = Math.min(mark.time, this.end) - this.span / 1000;
    this.scroller.focus({ preventScroll: true });
  }

  startBefore(time) {
    const starts = this.steps.map(({ start }) => start).filter((start) => start < time);
    return starts.at(-STEPS_IN_VIEW) ?? starts[0] ?? 0;
  }

  show(start, end, name = "") {
    const span = clamp(end - start, SHORTEST_SPAN, this.end);
    this.start = clamp(start, 0, this.end - span);
    this.span = span;
    for (const button of document.querySelectorAll("[data-view]")) button.ariaPressed = button.dataset.view === name;
    Object.assign(this.scroller.dataset, { start: this.start, span });
    this.frame ??= requestAnimationFrame(() => this.paint());
  }

  zoom(factor, around = this.start + this.span / 2) {
    const span = clamp(this.span * factor, SHORTEST_SPAN, this.end);
    const start = around - ((around - this.start) * span) / this.span;
    this.show(start, start + span);
  }

  move(seconds) {
    this.show(this.start + seconds, this.start + seconds + this.span);
  }

  get scale() {
    const width = this.canvas.clientWidth;
    const least = width < 560 ? 78 : data.rows.at(-1).is_node ? 190 : 116;
    const left = Math.max(least, Math.min(Math.ceil(this.labelWidth) + 10, width * 0.3));
    const right = width - RIGHT_MARGIN;
    const perSecond = (right - left) / this.span;
    const x = (time) => left + (time - this.start) * perSecond;
    const snap = (time) => Math.round(clamp(x(time), left, right) * devicePixelRatio) / devicePixelRatio;
    const time = (offset) => this.start + (offset - left) / perSecond;
    return { start: this.start, end: this.start + this.span, left, right, perSecond, x, snap, time };
  }

  paint() {
    this.frame = null;
    const height = Math.min(this.scroller.clientHeight, this.height);
    this.canvas.style.height = `${height}px`;
    const [context, scale, scrolled] = [blankContext(this.canvas), this.scale, this.scroller.scrollTop];
    for (const row of this.rows) {
      const top = row.top - scrolled;
      if (top + row.height < AXIS_HEIGHT || top > height) continue;
      this.paintLabel(context, row, top, scale.left - 10);
      paintLane(context, row, scale, top, row.bar);
    }
    rule(context, colour("card"), 0, 0, this.canvas.clientWidth, AXIS_HEIGHT);
    this.paintAxis(context, scale);
    const marks = data.marks.filter((mark) => scale.start <= mark.time && mark.time <= scale.end + 1e-3);
    this.marks = paintMarks(context, marks, (mark) => scale.x(mark.time), MARK_TOP, height);
    this.paintSteps(context, scale);
    this.cursor.paint(context, scale, scrolled);
  }

  paintLabel(context, row, top, width) {
    const fill = colour(row.blame === "culprit" ? "critical" : "text");
    const middle = top + row.bar / 2;
    const hasTwoLines = row.note && row.bar >= 24;
    const hasNoteBeside = row.note && !hasTwoLines && width > 100;
    const font = row.is_node ? "11px" : "600 12px";
    write(context, row.label, 0, middle - (hasTwoLines ? 6 : 0), {
      fill,
      font,
      width: hasNoteBeside ? width / 2 : width,
    });
    if (hasTwoLines) write(context, row.note, 0, middle + 8, { width, ...(row.blame === "culprit" && { fill }) });
    if (hasNoteBeside) write(context, row.note, width, middle, { align: "right", width: width / 2 - 4, font: "10px" });
  }

  paintAxis(context, scale) {
    for (const [time, label] of clockTicks(scale.start, scale.end, (scale.right - scale.left) / 110)) {
      const x = scale.snap(time);
      rule(context, colour("rule"), x, 2, 1, 16);
      if (x < scale.right - 6 * label.length) write(context, label, x + 5, 10);
    }
    rule(context, colour("rule"), scale.left, 18, scale.right - scale.left, 1);
  }

  /** The longest steps get their labels first, so that a hang never stands under the number of an earlier step. */
  paintSteps(context, scale) {
    const widthOf = (step) => scale.snap(step.end) - scale.snap(step.start);
    const shown = this.stretches.filter(({ start, end }) => end > scale.start + 1e-3 && start < scale.end);
    const usual = shown.map(widthOf).sort((one, other) => one - other)[shown.length >> 1];
    const long = shown.filter((step) => widthOf(step) > 2 * usual + 2);
    long.sort((one, other) => widthOf(other) - widthOf(one));
    const labels = [];
    for (const step of new Set([...long, ...shown])) {
      const tick = scale.snap(step.start);
      const text = stepsName(step.first, widthOf(step) > 100 ? step.last : step.first);
      const width = 7 * text.length + 12;
      const isAtEnd = tick + width > scale.right + RIGHT_MARGIN;
      const left = isAtEnd ? scale.right + RIGHT_MARGIN - width : tick;
      if (isAtEnd && !long.includes(step)) continue;
      if (labels.some((other) => left < other.right && other.left < left + width)) continue;
      labels.push({ left, right: left + width });
      if (!isAtEnd && step.start >= scale.start - 1e-3) rule(context, colour("muted"), tick, 23, 1, AXIS_HEIGHT - 27);
      write(context, text, left + 5, 31, { fill: colour("text") });
    }
  }

  hover(event) {
    const { offsetX: x, offsetY: y } = event;
    const mark = y < AXIS_HEIGHT && this.marks.find((each) => Math.abs(each.x - x) <= MARK_RADIUS)?.mark;
    if (mark) return showTip(event, mark.text, []);
    const below = y + this.scroller.scrollTop;
    const row = y >= AXIS_HEIGHT && this.rows.find(({ top, height }) => top <= below && below < top + height);
    const scale = this.scale;
    if (!row) return hideTip();
    if (x < scale.left) return showTip(event, row.label, [[row.note]]);
    const time = scale.time(x);
    const piece = piecesOf(row, scale).findLast(({ start, end }) => start <= time && time < end);
    return piece ? showTip(event, ...piece.describe(time)) : hideTip();
  }

  /** One finger or the mouse moves the view, and two fingers zoom. */
  drag(event, fingers) {
    const [before, other] = [fingers.get(event.pointerId), [...fingers].find(([id]) => id !== event.pointerId)?.[1]];
    // No finger taps without moving a little.
    if (!this.isDragged && Math.abs(event.offsetX - before) < TAP_SLACK) return;
    this.isDragged = true;
    fingers.set(event.pointerId, event.offsetX);
    hideTip();
    if (other === undefined) this.move((before - event.offsetX) / this.scale.perSecond);
    else
      this.zoom(
        Math.max(Math.abs(before - other), 20) / Math.max(Math.abs(event.offsetX - other), 20),
        this.scale.time(other),
      );
  }

  listen() {
    const [canvas, fingers] = [this.canvas, new Map()];
    canvas.onpointerdown = (event) => {
      fingers.set(event.pointerId, event.offsetX);
      canvas.setPointerCapture(event.pointerId);
      this.isDragged = false;
      this.cursor.leave();
      this.hover(event);
    };
    canvas.onpointermove = (event) => (fingers.has(event.pointerId) ? this.drag(event, fingers) : this.hover(event));
    canvas.onpointerup = canvas.onpointercancel = (event) => fingers.delete(event.pointerId);
    onPointerGone(canvas, hideTip);
    canvas.ondblclick = (event) => this.zoom(event.shiftKey ? 4 : 0.25, this.scale.time(event.offsetX));
    canvas.onwheel = (event) => {
      if (event.ctrlKey || event.metaKey)
        this.zoom(Math.exp(clamp(event.deltaY, -40, 40) / 100), this.scale.time(event.offsetX));
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.move(event.deltaX / this.scale.perSecond);
      else return;
      event.preventDefault();
    };
    this.scroller.onscroll = () => this.paint();
    this.cursor.listen(this.scroller);
    for (const button of document.querySelectorAll("[data-view]"))
      button.onclick = () => this.showView(button.dataset.view);
    for (const button of document.querySelectorAll("[data-zoom]"))
      button.onclick = () => this.zoom(Number(button.dataset.zoom));
  }
}
