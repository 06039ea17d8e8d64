// One row of the timeline. Far out, each column shows how its time was shared; close in, the phases follow each other.

const NARROWEST_COLUMN = 3;
const CLOSE_FROM = 14;

function threes(flat) {
  return Array.from({ length: flat.length / 3 }, (_, number) => flat.slice(3 * number, 3 * number + 3));
}

/** The items that overlap the span. They are in order, and begin with their start and end. */
function within(items, start, end) {
  return items.filter((item) => item[1] > start && item[0] < end);
}

function hatching(context, hue) {
  const key = `hatched ${hue}`;
  if (!colours.has(key)) {
    const tile = new OffscreenCanvas(12, 12).getContext("2d");
    rule(tile, colour("card"), 0, 0, 12, 12);
    tile.globalAlpha = 0.16;
    rule(tile, colour(hue), 0, 0, 12, 12);
    Object.assign(tile, { globalAlpha: 0.6, strokeStyle: colour(hue), lineWidth: 2 });
    tile.stroke(new Path2D("M-3 3L3 -3M-3 15L15 -3M9 15L15 9"));
    const pattern = context.createPattern(tile.canvas, "repeat");
    pattern.setTransform(new DOMMatrix().scale(0.5));
    colours.set(key, pattern);
  }
  return colours.get(key);
}

function fillOf(context, phase, isWaiting) {
  const hue = data.phases[phase][1];
  return isWaiting ? hatching(context, hue) : colour(hue);
}

/** Neighbouring blocks, merged until each column can be seen. Its `seconds` are by phase: own work, then waiting. */
function columnsOf(row, scale) {
  const columns = [];
  for (const [start, end, first, last, shares] of within(row.blocks, scale.start, scale.end)) {
    let column = columns.at(-1);
    const isNarrow = (from, to) => (to - from) * scale.perSecond < NARROWEST_COLUMN;
    if (!column || !isNarrow(column.start, column.end) || !isNarrow(start, end) || !isNarrow(column.end, start)) {
      columns.push((column = { start, first, seconds: new Float64Array(2 * data.phases.length) }));
    }
    Object.assign(column, { end, last, first: column.first ?? first });
    for (let place = 0; place < shares.length; place += 3) {
      column.seconds[2 * shares[place]] += (shares[place + 1] * (end - start)) / 1000;
      column.seconds[2 * shares[place] + 1] += (shares[place + 2] * (end - start)) / 1000;
    }
  }
  return columns;
}

/** Those wide enough to read, with the other pieces of their steps. A step under way has no block to fall back on. */
function closeupsOf(row, scale) {
  const isWide = ([start, end]) => (end - start) * scale.perSecond >= CLOSE_FROM;
  const all = within(row.closeups, scale.start, scale.end);
  const steps = new Set(all.filter(isWide).map(([, , step]) => step));
  return all.filter(([, , step, rank]) => rank === null || steps.has(step));
}

const IDLE = data.phases.findIndex(([name]) => name === "idle");
/** Work is stacked from the bottom, and all waiting and idle time lies on top of it. */
const STACKING = [0, 1]
  .flatMap((isWaiting) => data.phases.map((_, phase) => [phase, isWaiting]))
  .sort(([one], [other]) => (one === IDLE) - (other === IDLE));

function paintColumn(context, column, scale, top, height) {
  const left = scale.snap(column.start);
  const width = Math.max(scale.snap(column.end) - left, 1);
  const total = column.seconds.reduce((sum, seconds) => sum + seconds, 0);
  let bottom = top + height;
  for (const [phase, isWaiting] of STACKING) {
    const tall = (height * column.seconds[2 * phase + isWaiting]) / total;
    if (tall > 0.05) rule(context, fillOf(context, phase, isWaiting), left, bottom - tall, width - (width > 12), tall);
    bottom -= tall;
  }
}

function paintCloseup(context, [start, end, , , segments, calls], scale, top, height) {
  rule(context, colour("card"), scale.snap(start), top, scale.snap(end) - scale.snap(start), height);
  let left = scale.snap(start);
  for (const [until, phase, isWaiting] of threes(segments)) {
    const right = scale.snap(start + until);
    rule(context, fillOf(context, phase, isWaiting), left, top, right - left, height);
    const [name, hue] = data.phases[phase];
    if (height >= 18 && right - left > 7 * name.length + 12) {
      const fill = isWaiting ? colour("text") : colour(hue, "ink");
      write(context, name, left + 6, top + height / 2, { fill, font: "500 11px" });
    }
    left = right;
  }
  for (const [after, seconds, , isRequest, , hasFailed] of calls) {
    const from = scale.snap(start + after);
    const width = scale.snap(start + after + seconds) - from;
    if (width > 0)
      rule(context, colour(hasFailed ? "critical" : "muted"), from, top + height + 1 + 3 * isRequest, width, 2);
  }
}

function paintLane(context, row, scale, top, height) {
  for (const column of columnsOf(row, scale)) paintColumn(context, column, scale, top, height);
  for (const closeup of closeupsOf(row, scale)) paintCloseup(context, closeup, scale, top, height);
}

/** What the row shows, in order: columns, and close up the phases. `describe` gives the tooltip for a moment in it. */
function piecesOf(row, scale) {
  const closeups = closeupsOf(row, scale);
  const isCovered = (time) => closeups.some(([start, end]) => start <= time && time < end);
  const columns = columnsOf(row, scale)
    .filter((column) => !isCovered((column.start + column.end) / 2))
    .map((column) => ({ start: column.start, end: column.end, describe: () => describeColumn(row, column) }));
  const phases = closeups.flatMap((closeup) => {
    const segments = threes(closeup[4]);
    return segments.map(([until, phase, isWaiting], place) => {
      const piece = { start: closeup[0] + (segments[place - 1]?.[0] ?? 0), end: closeup[0] + until, phase, isWaiting };
      return { ...piece, describe: (time) => describePhase(row, closeup, piece, time) };
    });
  });
  return [...columns, ...phases].filter(({ start, end }) => end > start).sort((one, other) => one.start - other.start);
}

function describeColumn(row, column) {
  const rows = data.phases
    .map(([name, hue], phase) => ({ name, hue, own: column.seconds[2 * phase], waited: column.seconds[2 * phase + 1] }))
    .filter(({ own, waited }) => own + waited > 0)
    .sort((one, other) => other.own + other.waited - one.own - one.waited)
    .map(({ name, hue, own, waited }) => {
      const both = say("with_wait", { own: duration(own), waited: duration(waited) });
      return [name, waited ? both : duration(own), hue];
    });
  return [`${row.label} · ${stepsName(column.first, column.last)} · ${duration(column.end - column.start)}`, rows];
}

/** With the calls that ran at that time, or without one at any time in the piece. */
function describePhase(row, [start, , step, rank, , calls], piece, time) {
  const [name, hue] = data.phases[piece.phase];
  const label = `${name}: ${say(piece.isWaiting ? "wait" : "work")}`;
  const rows = [[label, duration(piece.end - piece.start), piece.isWaiting ? `${hue} hatched` : hue]];
  const [from, to] = [time ?? piece.start, time ?? piece.end];
  for (const [after, seconds, call, , outcome] of calls) {
    if (start + after < to && from < start + after + seconds)
      rows.push([`${data.calls[call]} ${outcome}`, duration(seconds)]);
  }
  if (rank === null) rows.push([say("from_beats")]);
  const who = row.is_mixed ? say("rank", { rank }) : row.label;
  return [`${who} · ${stepsName(step)} · ${clock(from, 2)}`, rows.slice(0, 12)];
}
