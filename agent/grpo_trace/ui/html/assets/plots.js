// A plot: for each line the mean, in a band from the lowest to the highest. Findings are marked on every plot.

const LINE_HUES = ["blue", "amber"];
const FINDINGS_IN_A_TIP = 3;
const MARGINS = { left: 54, right: 12, top: 22, bottom: 20 };
const [FIRST, LAST, MEAN, LOW, HIGH, LOW_RANK, HIGH_RANK] = [0, 1, 2, 3, 4, 5, 6];

function figure(value, unit, digits = 4) {
  const short = (number) => {
    const rounded = Number(number.toPrecision(digits));
    return rounded && (Math.abs(rounded) < 1e-3 || Math.abs(rounded) >= 1e6)
      ? rounded.toExponential()
      : String(rounded);
  };
  if (unit === "seconds") return value < 1 && value ? `${short(value * 1000)} ms` : `${short(value)} s`;
  if (unit === "percent") return `${short(value * 100)}%`;
  if (unit === "MiB" && value >= 1024) return `${short(value / 1024)} GiB`;
  return unit ? `${short(value)} ${unit}` : short(value);
}

/** Plots by step share their range, so that they can be read against each other. */
function xRange(byTime) {
  if (byTime) return [0, Math.max(data.duration, 1)];
  const plots = Object.values(data.plots)
    .flat()
    .filter((plot) => !plot.by_time);
  const ends = plots.flatMap((plot) =>
    plot.lines.flatMap(({ points }) => (points.length ? [points[0][FIRST], points.at(-1)[LAST]] : [])),
  );
  const steps = [
    ...ends,
    ...plots.flatMap((plot) => plot.not_finite),
    ...data.marks.map((mark) => mark.step).filter((step) => step !== null),
  ];
  return [Math.min(...steps), Math.max(...steps, Math.min(...steps) + 1)];
}

/** The first and last x of each place at which there is something to read, in order. */
function stopsOf(plot, marks) {
  const stops = new Map(plot.lines.flatMap((line) => line.points).map((point) => [point[FIRST], point[LAST]]));
  const marked = marks.map((mark) => (plot.by_time ? mark.time : mark.step));
  for (const x of [...plot.not_finite, ...marked]) {
    if (![...stops].some(([first, last]) => first <= x && x <= last)) stops.set(x, x);
  }
  return [...stops].sort(([one], [other]) => one - other);
}

class Plot {
  constructor(plot, range, holder) {
    Object.assign(this, { plot, range, canvas: element("canvas") });
    this.marks = data.marks.filter((mark) => plot.by_time || mark.step !== null);
    const names = plot.lines.map((line, number) =>
      element("li", "", element("i", `swatch ${LINE_HUES[number]}`), line.name),
    );
    const last = plot.lines[0]?.points.at(-1);
    const latest = element("span", "aside", last ? figure(last[MEAN], plot.unit, 3) : "");
    const title = element("h3", "", plot.title);
    const header = element("header", "", title, plot.lines[0]?.name ? element("ul", "legend", ...names) : latest);
    holder.append(element("div", "card plot", header, this.canvas));
    this.stops = stopsOf(plot, this.marks);
    if (this.stops.length) this.listen();
    keepPainted(this.canvas, () => this.paint());
  }

  /** Round limits around all values, and the limit of overflow once they come near it. */
  yTicks() {
    const { lines, unit, limit } = this.plot;
    const points = lines.flatMap((line) => line.points);
    let low = Math.min(
      ...points.map((point) => point[LOW]),
      ...(unit === "seconds" || unit === "percent" || !points.length ? [0] : []),
    );
    let high = Math.max(...points.map((point) => point[HIGH]), low);
    if (limit && high > limit / 2) high = Math.max(high, limit);
    // Noise in memory or temperature must not look like a climb.
    const least = Math.abs(high) * (unit ? 0.1 : 1e-3);
    if (high - low <= least) [low, high] = high ? [low - Math.abs(low) / 20, high + Math.abs(high) / 20] : [0, 1];
    const base = unit === "MiB" && high - low > 2048 ? 1024 : 1;
    const step = base * roundStep((high - low) / base / 4);
    return multiples(step, Math.floor(low / step) * step, Math.ceil(high / step) * step);
  }

  x(value) {
    const [low, high] = this.range;
    return (
      MARGINS.left +
      ((clamp(value, low, high) - low) / (high - low)) * (this.canvas.clientWidth - MARGINS.left - MARGINS.right)
    );
  }

  placeOf(mark) {
    return this.plot.by_time ? mark.time : mark.step;
  }

  stopX([first, last]) {
    return this.x((first + last) / 2);
  }

  paint() {
    const [context, ticks, plot] = [blankContext(this.canvas), this.yTicks(), this.plot];
    const [right, bottom] = [this.canvas.clientWidth - MARGINS.right, this.canvas.clientHeight - MARGINS.bottom];
    const y = (value) => bottom - ((value - ticks[0]) / (ticks.at(-1) - ticks[0])) * (bottom - MARGINS.top);
    for (const tick of ticks) {
      rule(context, colour("rule"), MARGINS.left, Math.round(y(tick)), right - MARGINS.left, 1);
      write(context, figure(tick, plot.unit), MARGINS.left - 6, y(tick), { align: "right", font: "10px" });
    }
    this.paintXAxis(context, right, bottom);
    context.globalAlpha = 0.22;
    for (const step of plot.not_finite) {
      rule(
        context,
        colour("critical"),
        this.x(step - 0.5),
        MARGINS.top,
        Math.max(this.x(step + 0.5) - this.x(step - 0.5), 2),
        bottom - MARGINS.top,
      );
    }
    context.globalAlpha = 1;
    if (plot.not_finite.length)
      write(context, say("not_finite"), MARGINS.left, 11, { fill: colour("critical"), font: "10px" });
    if (plot.limit && plot.limit <= ticks.at(-1)) {
      rule(context, colour("critical"), MARGINS.left, y(plot.limit), right - MARGINS.left, 1);
      write(context, say("overflow", { limit: figure(plot.limit) }), MARGINS.left + 4, y(plot.limit) - 7, {
        fill: colour("critical"),
        font: "10px",
      });
    }
    plot.lines.forEach((line, number) => this.paintLine(context, line.points, colour(LINE_HUES[number]), y));
    if (this.hasCursor)
      rule(context, colour("text"), this.stopX(this.stops[this.place]), MARGINS.top, 1, bottom - MARGINS.top);
    this.placed = paintMarks(context, this.marks, (mark) => this.x(this.placeOf(mark)), 11, bottom);
  }

  paintXAxis(context, right, bottom) {
    const [low, high] = this.range;
    const room = right - MARGINS.left;
    const steps = () =>
      multiples(Math.max(roundStep(((high - low) * 50) / room), 1), low, high).map((step) => [step, String(step)]);
    for (const [value, label] of this.plot.by_time ? clockTicks(low, high, room / 80) : steps()) {
      const x = Math.min(this.x(value), right + MARGINS.right - 3.2 * label.length);
      write(context, label, x, bottom + 12, { align: "center", font: "10px" });
    }
    if (!this.plot.by_time) write(context, say("step", { step: "" }), 0, bottom + 12, { font: "10px" });
  }

  paintLine(context, points, fill, y) {
    const corners = (field) => points.map((point) => [this.x((point[FIRST] + point[LAST]) / 2), y(point[field])]);
    const trace = (all) => (context.beginPath(), all.forEach((corner) => context.lineTo(...corner)));
    Object.assign(context, {
      fillStyle: fill,
      strokeStyle: fill,
      lineWidth: points.length > 200 ? 1 : 1.75,
      lineJoin: "round",
      globalAlpha: 0.2,
    });
    trace([...corners(HIGH), ...corners(LOW).reverse()]);
    context.fill();
    context.globalAlpha = 1;
    for (const field of this.plot.is_band ? [LOW, HIGH] : [MEAN]) {
      trace(corners(field));
      context.stroke();
      for (const corner of points.length <= 12 ? corners(field) : []) {
        context.beginPath();
        context.arc(...corner, 2.5, 0, 2 * Math.PI);
        context.fill();
      }
    }
  }

  describe([first, last]) {
    const { lines, unit, by_time: byTime, is_band: isBand, not_finite: notFinite } = this.plot;
    const isHere = (x) => first <= x && x <= last;
    const rows = notFinite.some(isHere) ? [[say("not_finite")]] : [];
    lines.forEach(({ name, points }, number) => {
      const point = points.find((each) => each[FIRST] <= first && first <= each[LAST]);
      if (!point) return;
      const extreme = (key, field, rank) => [
        point[rank] === null ? say(key) : `${say(key)} (${say("rank", { rank: point[rank] })})`,
        figure(point[field], unit),
      ];
      rows.push([name || say("mean"), isBand ? "" : figure(point[MEAN], unit), LINE_HUES[number]]);
      if (isBand || point[LOW] !== point[HIGH])
        rows.push(extreme("highest", HIGH, HIGH_RANK), extreme("lowest", LOW, LOW_RANK));
    });
    const findings = this.marks.filter((mark) => isHere(this.placeOf(mark))).map((mark) => [mark.text]);
    return [byTime ? clock(first) : stepsName(first, last), [...rows, ...findings.slice(0, FINDINGS_IN_A_TIP)]];
  }

  /** To a screen reader the plot is a slider, whose value is what the tooltip says. */
  choose(place) {
    this.place = clamp(place, 0, this.stops.length - 1);
    const description = this.describe(this.stops[this.place]);
    Object.assign(this.canvas, { ariaValueNow: String(this.place), ariaValueText: spoken(...description) });
    return description;
  }

  /** Without a pointer, the tooltip stands below the plot. */
  point(place, event) {
    const description = this.choose(place);
    this.hasCursor = true;
    this.paint();
    const { left, bottom } = this.canvas.getBoundingClientRect();
    showTip(event ?? { clientX: left + this.stopX(this.stops[this.place]), clientY: bottom - 14 }, ...description);
  }

  hover(event) {
    const mark =
      event.offsetY < MARGINS.top && this.placed?.find(({ x }) => Math.abs(x - event.offsetX) <= MARK_RADIUS)?.mark;
    if (mark) return showTip(event, mark.text, []);
    const distances = this.stops.map((stop) => Math.abs(this.stopX(stop) - event.offsetX));
    return this.point(distances.indexOf(Math.min(...distances)), event);
  }

  dropCursor() {
    this.hasCursor = false;
    this.paint();
  }

  listen() {
    const { canvas, stops } = this;
    const range = { ariaValueMin: "0", ariaValueMax: String(stops.length - 1) };
    Object.assign(canvas, { tabIndex: 0, role: "slider", ariaLabel: inert(this.plot.title), ...range });
    this.choose(stops.length - 1);
    canvas.onpointermove = canvas.onpointerdown = (event) => this.hover(event);
    onPointerGone(canvas, () => (hideTip(), this.dropCursor()));
    canvas.onfocus = () => hasKeyboardFocus(canvas) && this.point(this.place);
    canvas.onblur = () => this.dropCursor();
    const by = (count) => () => this.point(this.place + count);
    const page = Math.ceil(stops.length / 10);
    onKeys(canvas, {
      ArrowLeft: by(-1),
      ArrowRight: by(1),
      ArrowDown: by(-1),
      ArrowUp: by(1),
      PageDown: by(-page),
      PageUp: by(page),
      Home: by(-Infinity),
      End: by(Infinity),
    });
  }
}
