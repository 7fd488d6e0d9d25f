// The lab's page. The only markup that it inserts was rendered and escaped by berth.report.formats.html.

const MIN_POLL_INTERVAL = 1000; // milliseconds
const token = new URLSearchParams(location.search).get("token") ?? "";
const getElement = (id) => document.getElementById(id);
const renderedJson = new Map();
let latestRefreshId = 0;
let explanationPath = null;
let isDisconnected = false;

async function fetchJson(path, body) {
  const request = { headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" } };
  const response = await fetch(path, body ? { ...request, method: "POST", body: JSON.stringify(body) } : request);
  const result = await response.json();
  if (!response.ok) throw new Error(result.message);
  return result;
}

function showError(message) {
  getElement("error").textContent = message;
  getElement("error").hidden = !message;
}

// Rendering only changed parts preserves the focus, the selection and open sections.
function renderIfChanged(part, value, render) {
  const text = JSON.stringify(value);
  if (renderedJson.get(part) !== text) render(value);
  renderedJson.set(part, text);
}

async function postAction(action, body) {
  try {
    getElement("status").textContent = (await fetchJson(`/berth/${action}`, body)).message.replaceAll("`", "");
    showError("");
  } catch (error) {
    showError(error.message);
  }
  await refreshView();
}

async function showExplanation(namespace, name) {
  const path = (explanationPath = `/berth/why/${encodeURIComponent(namespace)}/${encodeURIComponent(name)}`);
  const result = await fetchJson(path).catch((error) => error);
  if (path !== explanationPath) return;
  if (result instanceof Error) getElement("explanation").textContent = result.message;
  else getElement("explanation").innerHTML = result.html;
  getElement("why").hidden = false;
}

const map = new PlacementMap(getElement("map"), {
  onPod: showExplanation,
  nodeAction(node) {
    const [action, label] = node.states?.includes("failed") ? ["recover", "Recover"] : ["fail", "Fail"];
    return createButton("", () => postAction(action, { target: node.name }), label);
  },
});

function buildPendingGroup({ namespace, pod, html }) {
  const reasons = Object.assign(createElement("div", ""), { innerHTML: html });
  return createElement("div", "pending-group", reasons, createButton("", () => showExplanation(namespace, pod), "Why?"));
}

function renderView(view) {
  const { nodes, unbound } = view.map;
  const podCount = nodes.reduce((sum, node) => sum + node.pods.length, unbound.length);
  getElement("summary").textContent = `${formatCount(nodes.length, "node")}, ${formatCount(podCount, "pod")}`;
  getElement("clock").textContent = view.clock.replace("T", " ").replace("Z", " UTC");
  getElement("scheduler-off").hidden = view.scheduling;
  getElement("pending").hidden = !view.pending.length && !view.not_evaluated;
  renderIfChanged("map", view.map, (data) => map.show(data));
  renderIfChanged("pending", view.pending, (groups) =>
    getElement("pending-groups").replaceChildren(...groups.map(buildPendingGroup)),
  );
  renderIfChanged("not evaluated", view.not_evaluated, (html) => (getElement("not-evaluated").innerHTML = html));
}

async function refreshView() {
  const refreshId = ++latestRefreshId;
  try {
    const view = await fetchJson("/berth/view");
    if (refreshId === latestRefreshId) renderView(view);
    if (isDisconnected) showError("");
    isDisconnected = false;
  } catch (error) {
    isDisconnected = true;
    showError(`The lab is not responding (${error.message}). If it was restarted, open the URL that it printed.`);
  }
}

// A refresh of a large cluster is slow, so the interval grows with its duration to limit the load on the lab.
async function pollView() {
  const startTime = performance.now();
  if (!document.hidden) await refreshView();
  setTimeout(pollView, Math.max(MIN_POLL_INTERVAL, 5 * (performance.now() - startTime)));
}

for (const skip of document.querySelectorAll("[data-skip]")) {
  skip.onclick = () => postAction("skip", { duration: skip.dataset.skip });
}
getElement("close-why").onclick = () => {
  explanationPath = null;
  getElement("why").hidden = true;
};
pollView();
