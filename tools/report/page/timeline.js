// Each device's queues and memory, over one axis of time that zooms. Without times, the axis is the launch order.

const laneLabelWidth = 92, axisHeight = 20, queueHeight = 15, laneGap = 7, stageHeight = 20, mostSeparateLanes = 8;

/** Devices with the same key share a row, as {devices, first}. */
function groupDevices(devices, keyOf) {
  const rows = new Map();
  for (const device of devices) {
    if (!rows.has(keyOf(device))) rows.set(keyOf(device), { devices: [], first: device });
    rows.get(keyOf(device)).devices.push(device.id);
  }
  return [...rows.values()];
}

class StepView {
  constructor() {
    this.placementOf = new Map(report.layers.filter(layer => !layer.isInput).map(layer => [layer.name, layer.placement]));
    this.highlighted = null;
    this.selection = null;
    this.buttons = report.programs.map(program => {
      const button = element("button", "", program.name);
      button.onclick = () => { this.choose(program); this.draw(); };
      return button;
    });
    if (this.buttons.length > 1) byId("programs").append(...this.buttons);
    byId("unzoom").onclick = () => this.zoom(0, this.program.ms);
    this.listen(byId("timeline"), (time, y) => this.spanTip(time, y));
    this.listen(byId("memory"), (time, y) => this.memoryTip(time, y));
    if (report.programs.some(program => program.stages.length)) {
      this.stageCanvas = byId("pipeline").appendChild(element("canvas"));
      this.listen(this.stageCanvas, (time, y) => this.stageTip(time, y));
    }
    this.choose(report.programs[0]);
  }

  choose(program) {
    Object.assign(this, { program, begin: 0, end: program.ms });
    this.buttons.forEach((button, index) => button.setAttribute("aria-pressed", report.programs[index] === program));
    const { devices, steps, tracks, microBatches, microBatchesShown } = program;
    byId("pipeline").hidden = !program.stages.length;
    byId("shortened").textContent =
      (microBatchesShown < microBatches ? `Drawn with ${microBatchesShown} of the ${microBatches} micro-batches; the others repeat the middle. ` : "") +
      (program.showsFirstOnly ? "Single steps are drawn for the first micro-batch only." : "");
    this.lanes = groupDevices(devices, device => (devices.length > mostSeparateLanes ? device.track : device.id));
    this.memories = groupDevices(devices, device => device.curve);
    this.memoryHeight = this.memories.length > 3 ? 54 : 78;
    this.queues = steps.some(step => step.isTransfer) ? 2 : 1;
    // Transfers get the lower row even where they share the compute queue.
    this.spansOf = lane => visit => forEachSpan(tracks[lane.first.track], (index, begin, length) =>
      visit(steps[index], Number(steps[index].isTransfer), begin, length));
  }

  get width() {
    return byId("timeline").clientWidth - laneLabelWidth;
  }
  get laneHeight() {
    return this.queues * queueHeight + laneGap;
  }
  xOf(time) {
    return laneLabelWidth + ((time - this.begin) / (this.end - this.begin)) * this.cachedWidth;
  }
  timeOf(x) {
    return this.begin + Math.min(1, Math.max(0, (x - laneLabelWidth) / this.cachedWidth)) * (this.end - this.begin);
  }

  zoom(begin, end) {
    Object.assign(this, { begin, end });
    this.draw();
  }

  highlight(names) {
    this.highlighted = names;
    this.drawTimeline();
  }

  listen(canvas, tipAt) {
    canvas.onpointerdown = event => {
      canvas.setPointerCapture(event.pointerId);
      this.selection = [event.offsetX, event.offsetX];
    };
    canvas.onpointermove = event => {
      const isOver = !this.selection && event.offsetX >= laneLabelWidth;
      showTip(event, isOver ? tipAt(this.timeOf(event.offsetX), event.offsetY) : null);
      if (!this.selection) return;
      this.selection[1] = event.offsetX;
      this.draw();
    };
    canvas.onpointerup = canvas.onpointercancel = () => {
      if (!this.selection) return;
      const [left, right] = this.selection.sort((a, b) => a - b), [begin, end] = [this.timeOf(left), this.timeOf(right)];
      this.selection = null;
      if (right - left > 4 && end - begin > 1e-5) this.zoom(begin, end);
      else this.draw();
    };
    canvas.onpointerleave = event => showTip(event, null);
    canvas.ondblclick = () => this.zoom(0, this.program.ms);
  }

  spanTip(time, y) {
    const lane = this.lanes[Math.floor(y / this.laneHeight)], row = Math.floor((y % this.laneHeight) / queueHeight);
    if (!lane) return null;
    let lines = null, nearest = (2 * (this.end - this.begin)) / this.cachedWidth;
    this.spansOf(lane)((step, spanRow, begin, length) => {
      const distance = Math.max(begin - time, time - begin - length, 0);
      if (spanRow !== row || distance >= nearest) return;
      nearest = distance;
      lines = [step.owner, step.what + (step.bytes ? ` of ${formatBytes(step.bytes)}` : ""),
               `${formatTime(length)}, from ${formatTime(begin)}`];
    });
    return lines;
  }

  /** A visit is [isBackward, micro-batch, chunk, begin, length], with times in ns. */
  stageTip(time, y) {
    const stage = Math.floor(y / stageHeight), visits = this.program.stages[stage];
    if (!visits) return null;
    const visit = visits.find(([, , , begin, length]) => begin <= time * 1e6 && time * 1e6 <= begin + length);
    if (!visit) return [`Stage ${stage}`, "has no micro-batch to work on"];
    const [isBackward, microBatch, chunk, , length] = visit;
    return [`Stage ${stage}`, `${isBackward ? "backward" : "forward"} of micro-batch ${microBatch}, run of layers ${chunk}`,
            formatTime(length / 1e6)];
  }

  memoryTip(time, y) {
    const row = this.memories[Math.floor(y / this.memoryHeight)];
    if (!row) return null;
    const { weights, state, peak, capacity, live } = this.program.curves[row.first.curve];
    let bytes = 0;
    for (let at = 0; at < live.length && live[at] / 1e6 <= time; at += 2) bytes = live[at + 1];
    return [formatDevices(row.devices) + ` at ${formatTime(time)}`,
            `${formatBytes(bytes)} of activations and gradients`, state && `${formatBytes(state)} of optimizer state`,
            `${formatBytes(weights)} of weights`, `${formatBytes(peak)} reserved, of ${formatBytes(capacity)}`];
  }

  /** Draws the axis, then `rows` of that height, each with `drawRow(pen, colour, row, top)` and a label. */
  paint(canvas, rows, rowHeight, drawRow) {
    const scale = window.devicePixelRatio || 1, bottom = rows.length * rowHeight, style = getComputedStyle(canvas);
    const colours = new Map(), colour = name => colours.get(name) ?? colours.set(name, style.getPropertyValue(name)).get(name);
    this.cachedWidth = this.width;
    canvas.style.height = bottom + axisHeight + "px";
    canvas.width = canvas.clientWidth * scale;
    canvas.height = (bottom + axisHeight) * scale;
    const pen = canvas.getContext("2d");
    pen.scale(scale, scale);
    pen.font = `12px ${style.fontFamily}`;
    pen.textBaseline = "middle";
    pen.fillStyle = colour("--muted");
    rows.forEach((row, index) =>
      pen.fillText(row.label ?? formatDevices(row.devices), 0, (index + 0.5) * rowHeight - laneGap / 2, laneLabelWidth - 6));

    pen.beginPath();
    pen.rect(laneLabelWidth, 0, this.cachedWidth, bottom + axisHeight);
    pen.clip();
    this.drawAxis(pen, colour, bottom);
    rows.forEach((row, index) => drawRow(pen, colour, row, index * rowHeight));
    if (this.selection) {
      pen.globalAlpha = 0.15;
      pen.fillStyle = colour("--ink");
      pen.fillRect(this.selection[0], 0, this.selection[1] - this.selection[0], bottom);
    }
  }

  drawAxis(pen, colour, bottom) {
    const least = ((this.end - this.begin) * 90) / this.cachedWidth, power = 10 ** Math.floor(Math.log10(least));
    const gap = power * [1, 2, 5, 10].find(factor => factor * power >= least);
    const [unit, perMs] = this.end < 1 ? [" µs", 1e3] : this.end < 2e3 ? [" ms", 1] : [" s", 1e-3];
    for (let tick = Math.ceil(this.begin / gap); tick * gap < this.end; ++tick) {
      const x = Math.round(this.xOf(tick * gap)), label = Number((tick * gap * perMs).toPrecision(8)) + unit;
      pen.fillStyle = colour("--line");
      pen.fillRect(x, 0, 1, bottom + axisHeight - 4);
      pen.fillStyle = colour("--muted");
      if (x + 4 + pen.measureText(label).width < laneLabelWidth + this.cachedWidth) pen.fillText(label, x + 4, bottom + 8);
    }
  }

  drawTimeline() {
    this.paint(byId("timeline"), this.lanes, this.laneHeight, (pen, colour, lane, top) => {
      pen.globalAlpha = 1;
      pen.fillStyle = colour("--well");
      pen.fillRect(laneLabelWidth, top, this.cachedWidth, this.queues * queueHeight - 1);
      pen.font = pen.font.replace(/^\d+px/, "10px");
      this.spansOf(lane)((step, row, begin, length) => {
        const left = Math.max(this.xOf(begin), laneLabelWidth), y = top + row * queueHeight;
        const width = Math.min(this.xOf(begin + length), laneLabelWidth + this.cachedWidth) - left;
        if (width < 0) return;
        pen.globalAlpha = this.highlighted && !this.highlighted.has(step.owner) ? 0.15 : 1;
        pen.fillStyle = colour(step.isTransfer ? "--transfer" : colourName(this.placementOf.get(step.owner)));
        pen.fillRect(left, y, width > 4 ? width - 0.75 : width + 0.3, queueHeight - 1);
        const labels = width < 30 ? [] : step.isTransfer ? [step.what] : [step.owner, step.what];
        const label = labels.find(text => pen.measureText(text).width < width - 8);
        if (label) {
          pen.fillStyle = "#fff";
          pen.fillText(label, left + 4, y + queueHeight / 2);
        }
      });
    });
  }

  drawStages() {
    const rows = this.program.stages.map((visits, stage) => ({ visits, label: `stage ${stage}` }));
    this.paint(this.stageCanvas, rows, stageHeight, (pen, colour, { visits }, top) => {
      pen.fillStyle = colour("--well");
      pen.fillRect(laneLabelWidth, top, this.cachedWidth, queueHeight);
      pen.font = pen.font.replace(/^\d+px/, "10px");
      for (const [isBackward, microBatch, , begin, length] of visits) {
        const left = this.xOf(begin / 1e6), width = this.xOf((begin + length) / 1e6) - left;
        pen.fillStyle = colour(isBackward ? "--device" : "--data-parallel");
        pen.fillRect(left, top, width > 3 ? width - 0.75 : width, queueHeight);
        pen.fillStyle = "#fff";
        if (pen.measureText(microBatch).width < width - 5) pen.fillText(microBatch, left + 2, top + queueHeight / 2 + 1);
      }
    });
  }

  drawMemory() {
    const most = largest(this.program.curves, curve => curve.peak), left = laneLabelWidth, headroom = 4;
    this.paint(byId("memory"), this.memories, this.memoryHeight, (pen, colour, row, top) => {
      const { weights, state, peak, capacity, live } = this.program.curves[row.first.curve];
      const floor = top + this.memoryHeight - laneGap, right = left + this.cachedWidth;
      const yOf = bytes => floor - (bytes / most) * (this.memoryHeight - laneGap - headroom);
      pen.beginPath();
      pen.moveTo(this.xOf(0), floor);
      for (let at = 0; at < live.length; at += 2) {
        const y = yOf(weights + state + live[at + 1]);
        pen.lineTo(this.xOf(live[at] / 1e6), y);
        pen.lineTo(at + 2 < live.length ? this.xOf(live[at + 2] / 1e6) : this.xOf(this.program.ms), y);
      }
      pen.lineTo(this.xOf(this.program.ms), floor);
      pen.fillStyle = colour("--live");
      pen.fill();
      for (const [name, bytes] of [["--state", weights + state], ["--weights", weights]]) {
        pen.fillStyle = colour(name);
        pen.fillRect(left, yOf(bytes), this.cachedWidth, floor - yOf(bytes));
      }
      pen.strokeStyle = colour("--muted");
      pen.setLineDash([4, 3]);
      pen.stroke(new Path2D(`M${left} ${Math.round(yOf(peak)) - 0.5}H${right}`));
      const label = `${formatBytes(peak)} of ${formatBytes(capacity)}`, width = pen.measureText(label).width + 10;
      const y = Math.max(top + headroom + 10, yOf(peak) - 10);
      pen.fillStyle = colour("--card");
      pen.fillRect(right - width, y - 8, width, 16);
      pen.fillStyle = colour("--ink");
      pen.fillText(label, right - width + 5, y);
    });
  }

  draw() {
    byId("unzoom").hidden = this.begin === 0 && this.end === this.program.ms;
    if (this.width <= 0) return;
    if (this.program.stages.length) this.drawStages();
    this.drawTimeline();
    this.drawMemory();
  }
}
