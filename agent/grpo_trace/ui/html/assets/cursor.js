// The keyboard's place on the timeline: a row and a moment. What it is on is outlined, shown and spoken.

class TimelineCursor {
  constructor(timeline) {
    this.timeline = timeline;
    this.isShown = false;
    const culprit = data.rows.findIndex((row) => row.blame === "culprit");
    this.number = Math.max(culprit, 0);
    this.time = null;
  }

  get row() {
    return this.timeline.rows[this.number];
  }

  /** The row's pieces at this zoom, and the place of the last that begins before the cursor. */
  find() {
    const pieces = piecesOf(this.row, { ...this.timeline.scale, start: -Infinity, end: Infinity });
    const place = pieces.findLastIndex(({ start }) => start <= this.time);
    return { pieces, place: Math.max(place, 0) };
  }

  /** Begins in the middle of the view, unless it is in view already. */
  enter() {
    const { start, end } = this.timeline.scale;
    if (this.time === null || this.time < start || this.time > end) this.time = (start + end) / 2;
    this.show();
  }

  leave() {
    this.isShown = false;
    hideTip();
    this.timeline.paint();
  }

  moveAcross(count) {
    if (!this.isShown) return this.enter();
    const { pieces, place } = this.find();
    const piece = pieces[clamp(place + count, 0, pieces.length - 1)];
    if (piece) this.time = (piece.start + piece.end) / 2;
    const { start, span } = this.timeline;
    if (this.time < start || this.time > start + span) this.timeline.move(this.time - start - span / 2);
    return this.show();
  }

  moveDown(count) {
    this.number = clamp(this.number + count, 0, data.rows.length - 1);
    this.enter();
  }

  show() {
    const { timeline, row } = this;
    const { scroller, canvas, scale } = timeline;
    scroller.scrollTop = clamp(scroller.scrollTop, row.top + row.height - scroller.clientHeight, row.top - AXIS_HEIGHT);
    const { pieces, place } = this.find();
    this.piece = pieces[place];
    this.isShown = true;
    timeline.paint();
    const [title, rows] = this.piece?.describe() ?? [row.label, []];
    const notes = row.note ? [[row.note]] : [];
    const { left, top } = canvas.getBoundingClientRect();
    const at = { clientX: left + scale.snap(this.time), clientY: top + row.top + row.bar - scroller.scrollTop };
    showTip(at, title, [...rows, ...notes]);
    document.getElementById("lanes-spoken").textContent = spoken(title, [...rows, ...notes]);
  }

  paint(context, scale, scrolled) {
    if (!this.isShown) return;
    const { start = scale.start, end = scale.end } = this.piece ?? {};
    const box = [scale.snap(start) - 1, this.row.top - scrolled - 1, scale.snap(end) - scale.snap(start) + 2];
    for (const [name, lineWidth] of Object.entries({ card: 4, text: 2 })) {
      Object.assign(context, { strokeStyle: colour(name), lineWidth });
      context.strokeRect(...box, this.row.bar + 2);
    }
  }

  listen(scroller) {
    const zoom = (factor) => () => {
      this.enter();
      this.timeline.zoom(factor, this.time);
      this.show();
    };
    const across = (direction) => (event) => {
      if (!event.shiftKey) return this.moveAcross(direction);
      this.timeline.move((direction * this.timeline.span) / 5);
      return this.enter();
    };
    onKeys(scroller, {
      "+": zoom(0.5),
      "=": zoom(0.5),
      "-": zoom(2),
      ArrowLeft: across(-1),
      ArrowRight: across(1),
      ArrowUp: () => this.moveDown(-1),
      ArrowDown: () => this.moveDown(1),
      Home: () => this.moveAcross(-Infinity),
      End: () => this.moveAcross(Infinity),
    });
    scroller.onfocus = () => hasKeyboardFocus(scroller) && this.enter();
    scroller.onblur = () => this.isShown && this.leave();
  }
}
