// Joins the views: what is chosen in one is shown in all.

const plan = readPlan();
showSummary(plan);

const graph = new Graph(document.getElementById("graph"), plan, choose);
const timeline = new Timeline(document.getElementById("timeline"), plan, choose);
const panel = new Panel(plan, choose);
const search = document.getElementById("search");
let matches = [];

// `item` is a kernel, a value or null.
function choose(item) {
  for (const view of [graph, timeline]) {
    view.chosen = item;
    if (item) view.reveal(item);
    view.redraw();
  }
  panel.showDetails(item);
}

// Moves through `kernels`, and wraps around.
function step(kernels, direction) {
  if (!kernels.length) return;
  const place = kernels.indexOf(graph.chosen);
  choose(place < 0 ? kernels[0] : kernels.at((place + direction) % kernels.length));
}

search.oninput = () => {
  matches = findKernels(plan, search.value);
  graph.matches = new Set(matches);
  choose(null);
  if (search.value.trim()) panel.showMatches(matches);
  else panel.showOverview();
};

search.onkeydown = (event) => {
  if (event.key === "Enter") step(matches, event.shiftKey ? -1 : 1);
};

graph.canvas.onkeydown = (event) => {
  const direction = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
  if (!direction) return;
  event.preventDefault();
  step(plan.kernels, direction);
};

document.getElementById("zoom-in").onclick = () => graph.zoom(1.5);
document.getElementById("zoom-out").onclick = () => graph.zoom(1 / 1.5);
document.getElementById("graph-fit").onclick = () => graph.fit();
document.getElementById("timeline-fit").onclick = () => timeline.fit();
panel.showOverview();
