document.querySelector("main").hidden = false;
// A step is stored as [owner, what, bytes], with both names as positions in one list. Only a transfer has bytes.
for (const program of report.programs)
  program.steps = program.steps.map(([owner, what, bytes]) =>
    ({ owner: program.names[owner], what: program.names[what], bytes, isTransfer: bytes !== undefined }));

drawHeading();
drawSegments();
drawComparison();
drawNotes();
const stepView = new StepView();
let graphView = null, drawnWidth = 0;

// A notebook may load its frame while it has no width, and what is open at first depends on the width.
function drawToFit() {
  const width = byId("graph").clientWidth;
  if (width === 0 || width === drawnWidth) return;
  drawnWidth = width;
  graphView ??= new GraphView(names => stepView.highlight(names));
  graphView.draw();
  stepView.draw();
}
drawToFit();
new ResizeObserver(() => requestAnimationFrame(drawToFit)).observe(byId("graph"));
window.matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => stepView.draw());
