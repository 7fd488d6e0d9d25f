// The placement map, for reports and the lab's page. Its data is placement_map.PlacementMap.
// Data reaches the page only as text nodes and properties, never as markup.
"use strict";

const MAX_CARDS = 60; // with more nodes than this, each is a tile
const MAX_SEARCH_MATCHES = 8;
const MAX_LEGEND_ENTRIES = 24;
const MAX_UNBOUND_PODS = 600;
const HIGH_UTILIZATION = 0.9;
const PALETTE = [
  "#3b74d9", "#ee8a1f", "#2fa36b", "#d6477a", "#8a63d2", "#17a5b8",
  "#c9a400", "#a2643a", "#e0603f", "#7fae2e", "#c455c4", "#66788f",
];

function createElement(tag, className, ...children) {
  const created = document.createElement(tag);
  created.className = className;
  created.append(...children);
  return created;
}

function createButton(className, onclick, ...children) {
  return Object.assign(createElement("button", className, ...children), { type: "button", onclick });
}

function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function getHighestUsage(node) {
  return node.use.reduce((highest, usage) => (usage[1] > highest[1] ? usage : highest));
}

function isDown(node) {
  return (node.states ?? []).some((state) => state !== "cordoned");
}

class PlacementMap {
  // onPod(namespace, name) handles a click on a pod; nodeAction(node) returns a button for the node's card.
  constructor(root, { onPod, nodeAction } = {}) {
    Object.assign(this, { onPod, nodeAction, colours: new Map(), selectedWorkload: null, selectedNode: null });
    this.search = Object.assign(createElement("input", ""), { type: "search", oninput: () => this.render() });
    this.search.placeholder = this.search.ariaLabel = "Find a node, pod or workload";
    this.hint = createElement("span", "faint");
    this.body = createElement("div", "");
    root.replaceChildren(createElement("div", "map-tools", this.search, this.hint), this.body);
  }

  show(data) {
    this.data = data;
    for (const workload of data.workloads) {
      workload.id = `${workload.kind} ${workload.namespace}/${workload.name}`;
      if (!this.colours.has(workload.id)) this.colours.set(workload.id, this.pickColour(this.colours.size));
    }
    this.render();
  }

  pickColour(index) {
    return PALETTE[index] ?? `hsl(${(index * 137.5) % 360} 50% ${45 + (index % 3) * 9}%)`;
  }

  render() {
    const { nodes, unbound, applied } = this.data;
    this.query = this.search.value.trim().toLowerCase();
    const useTiles = nodes.length > MAX_CARDS;
    const zones = Map.groupBy(nodes, (node) => node.zone);
    const zoneElements = [...zones].map(([zone, zoneNodes]) => this.renderZone(zone, zoneNodes, useTiles));
    if (unbound.length) zoneElements.unshift(this.renderUnboundPods(unbound));
    const hasOldPods = applied && nodes.some((node) => node.pods.some((pod) => !pod[3]));
    this.hint.textContent = useTiles
      ? "A tile is a node: stronger is fuller, amber is over 90%, red is down, round is tainted. Click one."
      : `A square is a pod; hollow if it is not ready${hasOldPods ? ", small if it was there before" : ""}.`;
    const selectedCards = useTiles ? this.renderSelectedCards() : "";
    this.body.replaceChildren(this.renderLegend(), selectedCards, createElement("div", "zones", ...zoneElements));
  }

  renderLegend() {
    const matching = this.data.workloads.filter((workload) => workload.id.toLowerCase().includes(this.query));
    const entries = matching.slice(0, MAX_LEGEND_ENTRIES).map((workload) => {
      const swatch = createElement("span", "pod");
      swatch.style.setProperty("--colour", this.colours.get(workload.id));
      const toggleSelection = () => {
        this.selectedWorkload = this.selectedWorkload === workload.id ? null : workload.id;
        this.render();
      };
      const podCount = createElement("span", "faint", workload.pods);
      const entry = createButton("", toggleSelection, swatch, workload.name, podCount);
      return Object.assign(entry, { title: workload.id, ariaPressed: String(this.selectedWorkload === workload.id) });
    });
    const omittedCount = matching.length - entries.length;
    const notice = omittedCount ? createElement("span", "faint", `and ${formatCount(omittedCount, "other")}`) : "";
    return createElement("div", "legend", ...entries, notice);
  }

  renderZone(name, nodes, useTiles) {
    const podCount = nodes.reduce((sum, node) => sum + node.pods.length, 0);
    const counts = ` ${formatCount(nodes.length, "node")}, ${formatCount(podCount, "pod")}`;
    const summary = createElement("span", "faint", counts);
    const body = createElement("div", useTiles ? "tiles" : "cards");
    for (const node of nodes) body.append(useTiles ? this.renderTile(node) : this.renderCard(node));
    body.style.setProperty("--tile", this.data.nodes.length > 1000 ? "9px" : "17px");
    return createElement("div", "zone", createElement("h3", "", name || "No zone", summary), body);
  }

  renderUnboundPods(pods) {
    const summary = createElement("span", "faint", ` ${formatCount(pods.length, "pod")}`);
    const title = createElement("h3", "bad", "Without a node", summary);
    return createElement("div", "zone unbound", title, this.renderPods(pods.slice(0, MAX_UNBOUND_PODS)));
  }

  // The cards above a tiled map: the node that was clicked, and the first that match the search.
  renderSelectedCards() {
    const { nodes } = this.data;
    const matches = this.query ? nodes.filter((node) => this.matchesNode(node)).slice(0, MAX_SEARCH_MATCHES) : [];
    const selected = new Set([...nodes.filter((node) => node.name === this.selectedNode), ...matches]);
    return createElement("div", "cards selected-nodes", ...[...selected].map((node) => this.renderCard(node)));
  }

  renderTile(node) {
    const [resource, utilization] = getHighestUsage(node);
    const tile = createButton("tile", () => {
      this.selectedNode = this.selectedNode === node.name ? null : node.name;
      this.render();
      this.body.querySelector(".selected-nodes").scrollIntoView({ block: "nearest" });
    });
    const percent = Math.round(utilization * 100);
    tile.title = `${node.name}: ${formatCount(node.pods.length, "pod")}, ${percent}% of ${resource}`;
    tile.tabIndex = -1; // avoids thousands of tab stops; the search box reaches any node
    tile.style.setProperty("--full", `${utilization ? 15 + Math.min(utilization, 1) * 85 : 0}%`);
    tile.classList.toggle("full", utilization >= HIGH_UTILIZATION);
    tile.classList.toggle("down", isDown(node));
    tile.classList.toggle("tainted", Boolean(node.taints || node.states));
    tile.classList.toggle("selected", node.name === this.selectedNode);
    tile.classList.toggle("dim", !this.matchesNode(node));
    return tile;
  }

  renderCard(node) {
    const badgeClass = `badge ${isDown(node) ? "bad" : "warning"}`;
    const badges = (node.states ?? []).map((state) => createElement("span", badgeClass, state));
    const action = this.nodeAction?.(node) ?? "";
    const head = createElement("div", "node-head", createElement("span", "strong", node.name), ...badges, action);
    const taints = (node.taints ?? []).map((taint) => this.renderTaint(taint));
    const usages = node.use.filter(([resource, utilization]) => resource !== "pods" || utilization >= 0.5);
    const gauges = createElement("div", "use", ...usages.flatMap((usage) => this.renderGauge(...usage)));
    const pods = this.renderPods(node.pods, node);
    const card = createElement("div", isDown(node) ? "node down" : "node", head, ...taints, gauges, pods);
    card.dataset.node = node.name;
    return card;
  }

  renderTaint(text) {
    const fragments = text.split(/(?<=[/:=])/).flatMap((fragment) => [fragment, createElement("wbr", "")]);
    return createElement("div", "taint", ...fragments);
  }

  renderGauge(resource, utilization, label) {
    const filled = createElement("span", "");
    filled.style.width = `${Math.min(utilization, 1) * 100}%`;
    const style = utilization > 1 ? "bad" : utilization >= HIGH_UTILIZATION ? "warning" : "plain";
    const gauge = createElement("span", `gauge ${style}`, filled);
    return [createElement("span", "faint", resource), gauge, createElement("span", "faint", label)];
  }

  renderPods(pods, node) {
    const squares = pods.map((pod) => {
      const [name, workloadIndex, state, isNew] = pod;
      const workload = this.data.workloads[workloadIndex];
      const square = this.onPod
        ? createButton("pod", () => this.onPod(workload.namespace, name))
        : createElement("span", "pod");
      square.title = `${workload.namespace}/${name}${state && ` (${state})`}`;
      square.style.setProperty("--colour", this.colours.get(workload.id));
      square.classList.toggle("old", this.data.applied && !isNew && Boolean(node));
      square.classList.toggle(state === "Terminating" ? "terminating" : "not-ready", Boolean(state));
      square.classList.toggle("dim", !this.matchesPod(pod, node));
      return square;
    });
    return createElement("div", "pods", ...squares);
  }

  matchesPod([name, workloadIndex], node) {
    const { id } = this.data.workloads[workloadIndex];
    if (this.selectedWorkload !== null && id !== this.selectedWorkload) return false;
    return !this.query || `${name} ${id} ${node?.name ?? ""}`.toLowerCase().includes(this.query);
  }

  matchesNode(node) {
    const byName = this.selectedWorkload === null && node.name.toLowerCase().includes(this.query);
    return byName || node.pods.some((pod) => this.matchesPod(pod, node));
  }
}

function renderEmbeddedMaps() {
  for (const data of document.querySelectorAll(".map > script")) {
    new PlacementMap(data.parentElement).show(JSON.parse(data.textContent));
  }
}
