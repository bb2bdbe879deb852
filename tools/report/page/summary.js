// The parts of the page that are drawn once: the heading, the segments, the comparison and the reasons.

function drawHeading() {
  byId("title").append(report.title);
  byId("verdict").append(report.verdict);
  byId("settings").append(...report.settings.map(setting => element("span", "", setting)));
  if (report.extrapolated.length)
    byId("settings").append(withTip(element("span", "warning", "extrapolated"), () => ["Extrapolated", ...report.extrapolated]));

  const [chosen, ...others] = report.alternatives;
  const add = (value, label) => byId("figures").append(element("div", "figure", element("b", "", value), element("small", "", label)));
  add(formatTime(chosen.ms), `a step, predicted: ${report.rates.join(", ")}`);
  const labels = new Map([["single", "one device"], ["ddp", "DDP"], ["dataparallel", "DataParallel"], ["fsdp", "FSDP"]]);
  if (others.some(other => other.name === "ddp-per-device")) labels.set("ddp", "DDP with global BatchNorm");
  for (const other of report.devices.length > 1 ? others : [])
    if (labels.has(other.name) && other.fits) add((other.ms / chosen.ms).toFixed(2) + "×", `the speed of ${labels.get(other.name)}`);
  const fullest = report.devices.reduce((a, b) => (b.peak / b.capacity > a.peak / a.capacity ? b : a));
  add(formatBytes(fullest.peak), `of ${formatBytes(fullest.capacity)} on the fullest device${report.memoryParts && ": " + report.memoryParts}`);
}

function drawSegments() {
  const shown = 12;
  for (const segment of report.segments.slice(0, shown)) {
    const swatch = styled(element("i", "swatch"), { background: colourOf(segment.placement) });
    const modules = segment.modules.join(", ") || "(top level)";
    const where = ` · ${formatDevices(segment.devices)} · ${formatBytes(segment.parameterBytes)}`;
    const entry = element("div", "", swatch, element("b", "", segment.description), where, element("small", "", modules));
    byId("segments").append(withTip(entry, () => [segment.description, meanings.get(segment.placement), modules]));
  }
  if (report.segments.length > shown)
    byId("segments").append(element("div", "hint", `and ${report.segments.length - shown} more segments`));
  if (report.layers.some(layer => layer.operands.some(operand => operand.transfer)))
    byId("segments").append(element("div", "", element("i", "swatch crossing"), "a transfer between devices"));
}

function drawComparison() {
  const table = byId("comparison"), chosen = report.alternatives[0];
  const slowest = largest(report.alternatives, row => (row.fits ? row.ms : 0));
  table.append(...["", "", "step", "relative", "memory"].map(heading => element("small", "number", heading)));
  report.alternatives.forEach((row, index) => {
    if (row.isVariant && !report.alternatives[index - 1].isVariant)
      table.append(element("small", "divider", "With one setting changed"));
    const computing = row.computeMs, weight = row === chosen ? " chosen" : "";
    const bar = element("div", (row.isVariant ? "bar variant" : "bar") + weight,
                        styled(element("i", "computing"), { width: (100 * computing) / row.ms + "%" }),
                        styled(element("i", "waiting"), { flex: 1 }));
    const cells = [
      element("span", weight, row.label, element("small", "", row.caution && ` ${row.caution}`)),
      styled(bar, { width: (100 * row.ms) / slowest + "%", visibility: row.fits ? "" : "hidden", maxWidth: "100%" }),
      element("span", "number" + weight, formatTime(row.ms)),
      element("span", "number" + weight, row.fits ? (row.ms / chosen.ms).toFixed(2) + "×" : ""),
      element("span", "number" + weight + (row.fits ? "" : " unfit"),
              (row.peakBytes ? formatBytes(row.peakBytes) : "") + (row.fits ? "" : " does not fit")),
    ];
    const split = `${formatTime(computing)} computing, ${formatTime(row.ms - computing)} in transfers and waiting`;
    table.append(...cells.map(cell => withTip(cell, () => [row.label, row.remark, split])));
  });
}

function drawNotes() {
  byId("reasons").hidden = !report.notes.length;
  for (const note of report.notes)
    byId("notes").append(element("div", "", element("h3", "", note.heading), element("p", "", note.text)));
}
